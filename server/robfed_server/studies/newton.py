"""The steps of Newton's method, each with whether it is the last."""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.problems import Cox
from robfed_server.studies.estimates import Fit

# In scaled terms. The step is still taken, so the estimates' error is about its square.
TOLERANCE = 1e-7
# Liars can keep a robust fit moving for ever, though only within the honest sites' range. So after
# so many rounds it ends once it is NEAR, in standard errors of a site.
MAX_ROBUST_ROUNDS, NEAR = 8, 2.0


class RobustStep(NamedTuple):
    """`is_small` beside the sites' errors. `distance` stands in for the likelihood."""

    step: Vector
    is_small: bool
    distance: float


def exact_step(fit: Fit) -> tuple[Vector, bool]:
    step = fit.inverse.matrix @ fit.pooled.score
    return step, bool(np.abs(step).max() < TOLERANCE * max(1, np.abs(fit.coefficients).max()))


def has_overshot(fit: Fit, earlier_likelihood: float) -> bool:
    return bool(
        fit.pooled.log_likelihood < earlier_likelihood - 1e-8 * abs(earlier_likelihood) - 1e-6
    )


def damped(step: Vector, last: Vector) -> Vector:
    """A step back goes at most halfway. From past its peak, a Cox model's can be of any length."""
    back = -2 * float(step @ last)
    return step * float(last @ last) / back if back > last @ last else step


def robust_step(fit: Fit, max_byzantine: int) -> RobustStep:
    """Huber's location of the sites' own steps."""
    axes = _axes(fit, max_byzantine)
    own = fit.site_estimates(axes, max_byzantine)
    step = np.where(own.has_majority, np.nan_to_num(own.location), own.least_change)
    known = np.isfinite(own.errors).sum(axis=0)
    errors = np.sort(own.errors, axis=0)[known // 2, np.arange(len(step))]  # the finite's median
    is_small = bool((np.abs(step) <= 0.1 * errors).all())
    if isinstance(fit.problem, Cox):  # from 0, a rare and strong risk overshoots out of all range
        step = step.clip(-0.5, 0.5)
    return RobustStep(np.linalg.pinv(axes) @ step, is_small, float(own.distance.max(initial=0)))


def _axes(fit: Fit, max_byzantine: int) -> Matrix:
    """Those in which the common terms are uncorrelated, and each other term by itself.

    In others, a lie that is small in each term could be large in the linear predictor. A rare term
    stays apart, since a site has no say on an axis that holds a term which it lacks.
    """
    axes, sites = np.diag(fit.free), list(fit.sites.values())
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
    return axes[np.flatnonzero(fit.free)]


def _typical_root(matrices: Iterable[Matrix], max_byzantine: int) -> Matrix:
    """The square root of a typical site's information: a trimmed mean of matrix logarithms."""
    logarithms = []
    for values, vectors in map(np.linalg.eigh, matrices):
        logarithms.append((vectors * np.log(values.clip(1e-8, 1e8)) @ vectors.T).ravel())
    typical = trimmed_column_means(np.array(logarithms), max_byzantine)
    values, vectors = np.linalg.eigh(typical.reshape(len(values), -1))
    return np.asarray((vectors * np.exp(values / 2)).T)
