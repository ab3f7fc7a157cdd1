"""Steps ahead of a rule. Each turns a cloud into a cloud that is easier to combine."""

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from robfed_common.aggregation.cloud import Cloud
from robfed_common.config.base import Count, NameOrTable, Settings

# Seeding a generator takes longer than a small mean, so there is none where no step draws.
Chance = np.random.Generator | None


class Step(Settings):
    def clients_needed(self, points: int, max_byzantine: int) -> int:
        """How many points must come in, for `points` to go out and the step to be sound."""
        return max(points, 2 * max_byzantine + 1)

    @abstractmethod
    def apply(self, cloud: Cloud, max_byzantine: int, random: Chance) -> Cloud: ...


class Bucketing(Step):
    """Averages random groups of `size` (Karimireddy, He and Jaggi, 2022)."""

    kind: Literal["bucketing"] = "bucketing"
    size: Count = 2

    def clients_needed(self, points: int, max_byzantine: int) -> int:
        return (points - 1) * self.size + 1

    def apply(self, cloud: Cloud, max_byzantine: int, random: Chance) -> Cloud:
        assert random is not None
        buckets = np.arange(len(cloud)) // self.size
        members = np.zeros((buckets[-1] + 1, len(cloud)))
        members[buckets, random.permutation(len(cloud))] = 1
        totals = members @ cloud.weights
        return cloud.mix(members * cloud.weights / totals[:, None], totals / members.sum(axis=1))


class NearestNeighbourMixing(Step):
    """Replaces each point by the mean of its n − f nearest (Allouah et al., 2023)."""

    kind: Literal["nnm"] = "nnm"

    def apply(self, cloud: Cloud, max_byzantine: int, random: Chance) -> Cloud:
        count = len(cloud)
        order = cloud.squared_distances.argsort(axis=1, kind="stable")
        nearest = order[:, : count - max_byzantine]
        mixing = np.zeros((count, count))
        mixing[np.arange(count)[:, None], nearest] = cloud.weights[nearest]
        return cloud.mix(mixing / mixing.sum(axis=1, keepdims=True))


class AdaptiveClipping(Step):
    """Clips the ⌊2f(n − f)/n⌋ longest points to the next length (Allouah et al., 2025)."""

    kind: Literal["arc"] = "arc"

    def apply(self, cloud: Cloud, max_byzantine: int, random: Chance) -> Cloud:
        return self.clip(cloud, max_byzantine)

    @staticmethod
    def clip(cloud: Cloud, max_byzantine: int) -> Cloud:
        count = len(cloud)
        lengths = np.sqrt(np.maximum(cloud.gram.diagonal(), 0))
        clipped = 2 * max_byzantine * (count - max_byzantine) // count
        limit = np.sort(lengths)[-1 - clipped]
        factors = np.divide(limit, lengths, out=np.ones(count), where=lengths > limit)
        return cloud.mix(np.diag(factors))


AnyStep = Annotated[
    Bucketing | NearestNeighbourMixing | AdaptiveClipping, Field(discriminator="kind"), NameOrTable
]
