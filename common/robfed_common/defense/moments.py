"""Pools the sites' second moments into a preconditioner that liars cannot spoil.

A preconditioner changes the path to the optimum, and not the optimum. Liars can only add to the
honest sites' axes. That would shorten the steps in directions of their choice, or carry steps over
to features that no honest site uses, so both are bounded here.
"""

import numpy as np

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.rules import TrimmedMean
from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import clip_factors, lengths_of
from robfed_common.training.preconditioner import Preconditioner
from robfed_common.training.problems.solvers import principal_axes

# A site's axes may load this many times as much on a feature as the (f + 1)-th site's.
CLIP_FACTOR = 2.0


def pooled_preconditioner(
    diagonals: Matrix, axes: Matrix, weights: Vector, max_byzantine: int, model: Vector
) -> Preconditioner:
    """Returns the inverse of the mean of the replies to `SecondMoments`, for a model like this.

    `diagonals` is (n, width), and `axes` is (n, width × rank).
    """
    trimmed = Pipeline(rule=TrimmedMean()).combine(list(diagonals), max_byzantine, None, weights)
    diagonal = trimmed.vector.astype(float)
    scales = diagonal.clip(1e-12 * (diagonal.max() or 1)) ** -0.5
    axes = axes.reshape(*diagonals.shape, -1) * scales[:, None]
    shares = weights / weights.sum()
    if max_byzantine:
        loads = lengths_of(axes)
        axes *= clip_factors(loads, CLIP_FACTOR * honest_bound(loads, max_byzantine))[..., None]
        oddities = _oddities(axes, max_byzantine)
        shares = shares * clip_factors(oddities, honest_bound(oddities, max_byzantine))
    stack = np.hstack(list(axes * np.sqrt(shares)[:, None, None]))
    pooled = principal_axes(lambda v: stack @ (stack.T @ v), len(stack), axes.shape[2])
    return Preconditioner(np.repeat(scales, len(model) // len(scales)).astype(model.dtype), pooled)


def _oddities(axes: Matrix, max_byzantine: int) -> Vector:
    """Returns how steep each site looks under the others' preconditioners.

    Of those that suit it best it gets the (f + 1)-th, so that liars cannot vouch for one another.
    """
    sites, _, rank = axes.shape
    stack = np.hstack(list(axes))
    overlaps = (stack.T @ stack).reshape(sites, rank, sites, rank).swapaxes(1, 2)
    own = np.stack([overlaps[site, site] for site in range(sites)])
    # By Woodbury's identity, [j, i] is Aᵢᵀ (I + Aⱼ Aⱼᵀ)⁻¹ Aᵢ.
    inverses = np.linalg.pinv(np.eye(rank) + own, hermitian=True)
    left = own - overlaps.mT @ inverses[:, None] @ overlaps
    steepness = lengths_of(left.reshape(sites, sites, -1))
    return np.asarray(np.sort(steepness, axis=0)[max_byzantine])
