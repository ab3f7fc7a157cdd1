"""The steps of Newton's method, each with whether it is the last."""

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Matrix, Vector
from robfed_server.studies.estimates import Fit

# In scaled terms. The step is still taken, so the estimates' error is about its square.
TOLERANCE = 1e-7
# Liars can keep a robust fit moving for ever, though only within the honest sites' range.
MAX_ROBUST_ROUNDS = 8


def exact_step(fit: Fit) -> tuple[Vector, bool]:
    step = fit.inverse.matrix @ fit.pooled.score
    return step, bool(np.abs(step).max() < TOLERANCE * max(1, np.abs(fit.coefficients).max()))


def has_overshot(fit: Fit, earlier_likelihood: float) -> bool:
    return bool(
        fit.pooled.log_likelihood < earlier_likelihood - 1e-8 * abs(earlier_likelihood) - 1e-6
    )


def robust_step(fit: Fit, max_byzantine: int) -> tuple[Vector, bool]:
    """Huber's location of the sites' own steps. It ends once that is small beside their errors.

    The axes are those in which the terms are uncorrelated. In others, a lie that is small in each
    term could be large in the linear predictor.
    """
    axes = _whitening(fit, max_byzantine)
    own = fit.site_estimates(axes, max_byzantine)
    step = np.nan_to_num(own.location)
    is_small = np.abs(step) <= 0.1 * np.median(own.errors, axis=0)
    return np.asarray(np.linalg.pinv(axes) @ step), bool(is_small.all())


def _whitening(fit: Fit, max_byzantine: int) -> Matrix:
    """The square root of a typical site's information: a trimmed mean of matrix logarithms."""
    shared, logarithms = np.flatnonzero(fit.free), []
    for own in fit.sites.values():
        values, vectors = np.linalg.eigh(own.information[shared][:, shared] / max(own.rows, 1))
        logarithms.append((vectors * np.log(values.clip(1e-8, 1e8)) @ vectors.T).ravel())
    typical = trimmed_column_means(np.array(logarithms), max_byzantine)
    values, vectors = np.linalg.eigh(typical.reshape(len(shared), -1))
    axes = np.zeros((len(shared), len(fit.free)))
    axes[:, shared] = (vectors * np.exp(values / 2)).T
    return axes
