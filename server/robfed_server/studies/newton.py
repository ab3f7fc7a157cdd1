"""The steps of Newton's method for a study, and the tests of when to stop."""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.regression import Cox
from robfed_server.studies.estimates import RegressionFit

# The tolerance is in scaled terms. The last step is still taken, so the estimates' error is about
# its square.
TOLERANCE, ROUND_OFF, NO_GAIN = 1e-7, 1e-13, 1e-18
# Liars can keep a robust fit moving for ever, though only within the honest sites' range. So after
# MAX_ROBUST_ROUNDS it ends once it is within NEAR of a site's standard errors.
MAX_ROBUST_ROUNDS, NEAR = 8, 2.0


class RobustStep(NamedTuple):
    """A robust Newton step.

    `is_small` says whether it is small beside the sites' standard errors. `distance` measures
    progress, in place of the likelihood.
    """

    step: Vector
    is_small: bool
    distance: float


def exact_step(fit: RegressionFit, last: Vector) -> tuple[Vector, bool]:
    """Returns the pooled Newton step, and whether it is small enough to end on.

    While one extreme value holds a coefficient back, its steps are tiny, but still gain. The errors
    are taken before the step, so the fit goes on until that gains nothing, or is only round-off.
    """
    step = fit.inverse.matrix @ fit.pooled.score
    is_short, was_short = (
        (np.abs(each) < TOLERANCE * np.abs(fit.coefficients).clip(1)).all() for each in (step, last)
    )
    return step, bool(is_short and step @ fit.pooled.score < (ROUND_OFF if was_short else NO_GAIN))


def has_overshot(fit: RegressionFit, earlier_likelihood: float) -> bool:
    """Returns whether the likelihood has fallen by more than rounding."""
    return bool(
        fit.pooled.log_likelihood < earlier_likelihood - 1e-8 * abs(earlier_likelihood) - 1e-6
    )


def damped(step: Vector, last: Vector) -> Vector:
    """Shortens a step so that it undoes at most half of the last one.

    From beyond the likelihood's peak, a Cox model's step can be of any length.
    """
    back = -2 * float(step @ last)
    return step * float(last @ last) / back if back > last @ last else step


def robust_step(fit: RegressionFit, max_byzantine: int) -> RobustStep:
    """Returns a robust Newton step: Huber's location of the sites' own steps."""
    axes = _axes(fit, max_byzantine)
    own = fit.site_estimates(axes, max_byzantine)
    step = np.where(own.has_majority, np.nan_to_num(own.location), own.least_change)
    known = np.isfinite(own.errors).sum(axis=0)
    # The median of the finite errors.
    errors = np.sort(own.errors, axis=0)[known // 2, np.arange(len(step))]
    is_small = bool((np.abs(step) <= 0.1 * errors).all())
    if isinstance(fit.problem, Cox):  # from 0, a rare and strong risk overshoots out of all range
        step = step.clip(-0.5, 0.5)
    return RobustStep(np.linalg.pinv(axes) @ step, is_small, float(own.distance.max(initial=0)))


def _axes(fit: RegressionFit, max_byzantine: int) -> Matrix:
    """Returns the axes along which the sites' steps are compared, one to a row.

    Along them the terms that most sites can estimate are uncorrelated. Each other term is an axis
    by itself.

    In others, a lie that is small in each term could be large in the linear predictor. A rare term
    stays apart, since a site has no say on an axis that holds a term which it lacks.
    """
    axes, sites = np.diag(fit.problem.free), list(fit.sites.values())
    knows = np.isfinite(fit.site_estimates(np.eye(len(axes)), max_byzantine).errors)
    common, voters = [], np.ones(len(sites), bool)
    for term in np.argsort(-knows.sum(axis=0), kind="stable"):
        if (voters & knows[:, term]).sum() > max(2 * max_byzantine, len(sites) // 2):
            common.append(term)
            voters &= knows[:, term]
    if common:
        block = np.ix_(common, common)
        each = (own.information[block] / max(own.rows, 1) for own in compress(sites, voters))
        axes[block] = _typical_root(each, max_byzantine)
    return axes[np.flatnonzero(fit.problem.free)]


def _typical_root(matrices: Iterable[Matrix], max_byzantine: int) -> Matrix:
    """Returns the square root of a typical site's information matrix.

    The typical matrix comes from a trimmed mean of the matrices' logarithms.
    """
    logarithms = []
    for values, vectors in map(np.linalg.eigh, matrices):
        logarithms.append((vectors * np.log(values.clip(1e-8, 1e8)) @ vectors.T).ravel())
    typical = trimmed_column_means(np.array(logarithms), max_byzantine)
    values, vectors = np.linalg.eigh(typical.reshape(len(values), -1))
    return np.asarray((vectors * np.exp(values / 2)).T)
