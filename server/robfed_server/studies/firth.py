"""Maximises the likelihood plus half the log-determinant of the information (Firth, 1993).

The penalty's curvature would take sums of four terms. So the steps use the information, with a
correction that is learned from the penalty's gradients by the symmetric rank-one update.
"""

from dataclasses import replace

import numpy as np

from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.errors import DivergedError, RunError
from robfed_common.studies.regression import Cox
from robfed_common.studies.settings import MAX_ITERATIONS
from robfed_server.studies.diagnosis import check_rank
from robfed_server.studies.estimates import REST, RegressionFit
from robfed_server.studies.fitting import Fitting

NO_GAIN = 1e-18
LONGEST_STEP = 3.0  # in scaled terms


def penalised_fit(fitting: Fitting, start: Vector | None) -> RegressionFit:
    """Returns the fit at the maximum. Its score and its likelihood are the penalised ones."""
    point = _first_point(fitting) if start is None else start
    free = np.flatnonzero(fitting.problem.free)
    correction: Matrix = np.zeros((len(free), len(free)))
    height, step, slope = -np.inf, np.zeros_like(point), np.zeros_like(point)
    for _ in range(MAX_ITERATIONS):
        found = _penalised(fitting, point + step, height - 1e-10 * (1 + abs(height)))
        if found is None:
            step = step / 2
            continue
        fit, new_slope = found
        correction = _updated(correction, step[free], (slope - new_slope)[free])
        point, slope, height = fit.coefficients, new_slope, fit.pooled.log_likelihood
        score, information = fit.pooled.score, _free_information(fit)
        if score @ fit.inverse.matrix @ score < NO_GAIN * fit.pooled.rows:
            return fit
        if np.linalg.eigvalsh(information / 2 + correction)[0] <= 0:
            correction = np.zeros_like(correction)
        step[free] = np.linalg.solve(information + correction, score[free])
        step *= min(1, LONGEST_STEP / np.abs(step).max())
    raise RunError(f"The fit under Firth's penalty has not converged in {MAX_ITERATIONS} steps.")


def _first_point(fitting: Fitting) -> Vector:
    zero = np.zeros(fitting.problem.size)
    check_rank(fit := fitting.pooled(zero, np.zeros(0), is_rough=True))
    return zero if isinstance(fitting.problem, Cox) else fit.inverse.matrix @ fit.pooled.score


def _penalised(
    fitting: Fitting, point: Vector, floor: float
) -> tuple[RegressionFit, Vector] | None:
    """Returns the penalised fit and the penalty's gradient, or None if the step has overshot."""
    try:
        fit = fitting.pooled(point, point)
    except DivergedError:
        return None
    height = fit.pooled.log_likelihood + np.linalg.slogdet(_free_information(fit))[1] / 2
    if fit.inverse.null.size or not height >= floor:
        return None
    slope = fitting.penalty_slope(point, fit.inverse.matrix)
    sums = replace(fit.pooled, log_likelihood=height, score=fit.pooled.score + slope)
    return replace(fit, sites={REST: sums}), slope


def _free_information(fit: RegressionFit) -> Matrix:
    """Returns the information without a subgroup's absorbed terms, which would make it singular."""
    free = np.flatnonzero(fit.problem.free)
    return fit.pooled.information[np.ix_(free, free)]


def _updated(curvature: Matrix, step: Vector, fall: Vector) -> Matrix:
    """Returns the curvature, changed so that it explains the gradient's `fall` along `step`."""
    error = fall - curvature @ step
    if abs(error @ step) <= 1e-4 * norm(error) * norm(step):
        return curvature
    return curvature + np.outer(error, error) / (error @ step)
