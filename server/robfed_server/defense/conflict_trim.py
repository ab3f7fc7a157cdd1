"""The default for a linear model's gradients when there is no reference.

Filters that drop the least central replies drop honest sites when the sites are unequal. This one
asks instead who pulls against whom. In such a pair at least one may be lying, so both lose the same
credit, and f liars can cost the honest no more than f votes.
"""

from typing import Any

import numpy as np

from robfed_common.aggregation import Aggregate
from robfed_common.aggregation.points import Points
from robfed_common.aggregation.rules import spectral_trim
from robfed_common.aggregation.weights import cap_weights, honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.problems.linear import LinearStructure

# Two replies conflict below this cosine. A pair then loses up to this share of its credit.
CONFLICT_COSINE, CONFLICT_RATE = -0.2, 0.3

# The share of its lost credit that a client regains in each exchange.
RECOVERY = 0.002

# The clipping radius may shrink at once, but grows by at most 2% an exchange. Damage lengthens the
# honest gradients, and would otherwise allow more damage.
RADIUS_GROWTH = 1.02


class ConflictTrim:
    """For one part of the reply."""

    def __init__(self, linear: LinearStructure) -> None:
        self._linear = linear
        self._credits: dict[str, float] = {}
        self._radius = 0.0

    def combine(
        self, names: list[str], fits: Matrix, weights: Vector, max_byzantine: int, scales: Any
    ) -> Aggregate:
        """(n, d) gradients, less their ridge term -> (d,). `scales` is the preconditioner."""
        points = Points.of(fits * scales)
        lengths = np.sqrt(points.gram.diagonal())
        most = RADIUS_GROWTH * self._radius or np.inf
        self._radius = min(float(honest_bound(lengths, max_byzantine)), most)
        factors = _clip_factors(lengths, self._radius)

        credits = np.array([self._credits.get(name, 1.0) for name in names])
        influence = weights * _votes(credits, max_byzantine) * factors**2
        rests = (fits - self._linear.class_mix_part(fits, influence / weights.sum())) * scales
        credits = _after_conflicts(credits, Points.of(rests).gram)
        self._credits |= zip(names, (credits + RECOVERY * (1 - credits)).tolist(), strict=True)

        votes = cap_weights(weights, max_byzantine) * _votes(credits, max_byzantine)
        clipped = points.mix(np.diag(factors), votes)
        vector, shares, _ = spectral_trim(clipped, max_byzantine, gated=True)
        return Aggregate(vector / scales, shares)

    def save(self) -> dict[str, Any]:
        return {"credits": dict(self._credits), "radius": self._radius}

    def restore(self, saved: dict[str, Any]) -> None:
        self._credits, self._radius = dict(saved.get("credits", {})), saved.get("radius", 0.0)


def _votes(credits: Vector, max_byzantine: int) -> Vector:
    """Only the f clients with the least credit count for less, so none gains by others' loss."""
    return np.asarray(np.minimum(credits / np.sort(credits)[max_byzantine], 1))


def _after_conflicts(credits: Vector, gram: Matrix) -> Vector:
    lengths = np.sqrt(gram.diagonal()) + 1e-30
    opposition = (CONFLICT_COSINE - gram / np.outer(lengths, lengths)).clip(0)
    losses = CONFLICT_RATE * opposition * np.outer(credits, credits)
    factors = _clip_factors(losses.sum(axis=1), credits / 2)  # nobody loses over half at once
    return np.asarray(credits - (losses * np.minimum.outer(factors, factors)).sum(axis=1))


def _clip_factors(lengths: Vector, limit: Vector | float) -> Vector:
    return np.asarray(np.divide(limit, lengths, out=np.ones_like(lengths), where=lengths > limit))
