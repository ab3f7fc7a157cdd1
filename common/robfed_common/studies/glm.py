"""Generalised linear models with their canonical links (McCullagh and Nelder, 1989)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector, sigmoid
from robfed_common.studies.likelihood import Likelihood, gram, meat

# Keeps an exponential finite after a step that overshoots.
LARGEST_EXPONENT = 100.0


@dataclass(frozen=True)
class Family:
    """An outcome's distribution. `start` gives a first linear predictor, as R's `glm` does."""

    mean: Callable[[Vector], Vector]
    variance: Callable[[Vector], Vector]
    log_likelihood: Callable[[Vector, Vector], Vector]
    start: Callable[[Vector], Vector]
    limits: tuple[float, ...] = ()  # outcomes that no finite predictor reaches


def _exp(predictor: Vector) -> Vector:
    return np.asarray(np.exp(predictor.clip(max=LARGEST_EXPONENT)))


def _binomial_variance(predictor: Vector) -> Vector:
    odds = np.exp(-np.abs(predictor))  # of the less likely outcome
    return np.asarray(odds / (1 + odds) ** 2)


def _binomial_log_likelihood(y: Vector, predictor: Vector) -> Vector:
    return np.asarray(y * predictor - predictor.clip(0) - np.log1p(np.exp(-np.abs(predictor))))


def _poisson_log_likelihood(y: Vector, predictor: Vector) -> Vector:
    from scipy.special import gammaln

    return np.asarray(y * predictor - _exp(predictor) - gammaln(y + 1))


FAMILIES = {
    "binomial": Family(
        sigmoid,
        _binomial_variance,
        _binomial_log_likelihood,
        lambda y: np.log(3) * (2 * y - 1),
        (0.0, 1.0),
    ),
    # For a variance of 1. The coordinator estimates it from this sum of squares.
    "gaussian": Family(
        np.asarray, np.ones_like, lambda y, predictor: -0.5 * (y - predictor) ** 2, np.asarray
    ),
    "poisson": Family(_exp, _exp, _poisson_log_likelihood, lambda y: np.log(y + 0.1), (0.0,)),
}


def glm_likelihood(
    family: Family,
    design: Matrix,
    y: Vector,
    offset: Vector,
    clusters: Indices | None,
    coefficients: Vector,
    *,
    own_intercept: bool,
    with_meat: bool = True,
) -> Likelihood:
    """Sums a site's rows. With no `coefficients`, the sums start reweighted least squares."""
    own = np.zeros(design.shape[1])
    if own_intercept and (not len(y) or (y[0] in family.limits and np.ptp(y) == 0)):
        # Its intercept is infinite, so the site says nothing of the other terms.
        return Likelihood(0.0, own, np.diag(own), np.diag(own), own)
    predictor = design @ coefficients + offset if len(coefficients) else family.start(y)
    if own_intercept and len(coefficients):
        own[0] = _best_intercept(family, y, predictor)
        predictor = predictor + own[0]
    weights, residuals = family.variance(predictor), y - family.mean(predictor)
    if not len(coefficients):
        residuals = residuals + weights * (predictor - offset)
    if own_intercept:  # profiles it out, by the Frisch–Waugh theorem
        own[1:] = weights @ design[:, 1:] / weights.sum()
        design = design - np.append(0, own[1:])
    spread: Matrix
    if not with_meat:
        spread = np.zeros((len(own), len(own)))
    elif clusters is None:
        spread = gram(design, residuals)
    else:
        spread = meat(residuals[:, None] * design, clusters)
    total = float(family.log_likelihood(y, predictor).sum())
    return Likelihood(total, residuals @ design, gram(design, np.sqrt(weights)), spread, own)


def _best_intercept(family: Family, y: Vector, predictor: Vector) -> float:
    from scipy.optimize import brentq

    reach = float(np.abs(predictor).max() + np.abs(y).max()) + LARGEST_EXPONENT

    def score(intercept: float) -> float:
        return float((y - family.mean(predictor + intercept)).sum())

    if not score(-reach) > 0 > score(reach):  # the coefficients have overflowed
        return np.nan
    return float(brentq(score, -reach, reach, xtol=1e-14, maxiter=1000, disp=False))
