"""Steps ahead of a rule. Each turns the points into points that are easier to combine."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from robfed_common.aggregation.points import Points
from robfed_common.arrays import Vector
from robfed_common.settings.base import Count, NameOrTable, Settings

# Seeding a generator takes longer than a small mean, so there is none where no step draws.
Rng = np.random.Generator | None


class PreAggregator(Settings):
    """The base class of the steps that transform the points ahead of a rule."""

    is_random: ClassVar[bool] = False

    def clients_needed(self, outputs: int, max_byzantine: int) -> int:
        """Returns how many points must come in for `outputs` to go out, with the step sound."""
        return max(outputs, 2 * max_byzantine + 1)

    @abstractmethod
    def apply(self, points: Points, max_byzantine: int, random: Rng) -> Points: ...


class Bucketing(PreAggregator):
    """Averages random groups of `size` (Karimireddy, He and Jaggi, 2022)."""

    is_random = True
    kind: Literal["bucketing"] = "bucketing"
    size: Count = 2

    def clients_needed(self, outputs: int, max_byzantine: int) -> int:
        return (outputs - 1) * self.size + 1

    def apply(self, points: Points, max_byzantine: int, random: Rng) -> Points:
        assert random is not None
        buckets = np.arange(len(points)) // self.size
        members = np.zeros((buckets[-1] + 1, len(points)))
        members[buckets, random.permutation(len(points))] = 1
        totals = members @ points.weights
        return points.mix(members * points.weights / totals[:, None], totals / members.sum(axis=1))

    def formed(self, points: Points, random: Rng) -> tuple[Points, Callable[[Vector], Vector]]:
        """Computes the same buckets as `apply`, as vectors, with no matrix of buckets by clients.

        Also returns a function that turns the buckets' shares in a result into the clients' shares.
        """
        assert random is not None
        buckets = random.permutation(len(points)).argsort() // self.size
        totals = np.bincount(buckets, points.weights)
        factors, replies = points.weights / totals[buckets], points.replies
        means = np.zeros((len(totals), replies.size), replies.dtype)
        for bucket, factor, vector in zip(buckets, factors.tolist(), replies.vectors, strict=True):
            means[bucket] += factor * np.asarray(vector)
        formed = replace(
            Points.of(means, totals / np.bincount(buckets)), reference=points.reference
        )
        return formed, lambda shares: shares[buckets] * factors


class NearestNeighbourMixing(PreAggregator):
    """Replaces each point by the mean of its n − f nearest (Allouah et al., 2023)."""

    kind: Literal["nnm"] = "nnm"

    def apply(self, points: Points, max_byzantine: int, random: Rng) -> Points:
        count = len(points)
        order = points.squared_distances.argsort(axis=1, kind="stable")
        nearest = order[:, : count - max_byzantine]
        mixing = np.zeros((count, count))
        mixing[np.arange(count)[:, None], nearest] = points.weights[nearest]
        return points.mix(mixing / mixing.sum(axis=1, keepdims=True))


class AdaptiveClipping(PreAggregator):
    """Clips the ⌊2f(n − f)/n⌋ longest points to the next length (Allouah et al., 2025)."""

    kind: Literal["arc"] = "arc"

    def apply(self, points: Points, max_byzantine: int, random: Rng) -> Points:
        return self.clip(points, max_byzantine)

    @staticmethod
    def clip(points: Points, max_byzantine: int) -> Points:
        count = len(points)
        lengths = np.sqrt(np.maximum(points.gram.diagonal(), 0))
        clipped = 2 * max_byzantine * (count - max_byzantine) // count
        limit = np.sort(lengths)[-1 - clipped]
        factors = np.divide(limit, lengths, out=np.ones(count), where=lengths > limit)
        return points.mix(np.diag(factors))


AnyPreAggregator = Annotated[
    Bucketing | NearestNeighbourMixing | AdaptiveClipping, Field(discriminator="kind"), NameOrTable
]
