"""Divide and conquer, or DnC (Shejwalkar and Houmansadr, 2021)."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from robfed_common.aggregation.points import Aggregate, Points, VectorStack
from robfed_common.aggregation.preaggregators import Rng
from robfed_common.aggregation.rules import Rule
from robfed_common.aggregation.spectrum import top_eigenpair
from robfed_common.settings.base import Count


class DivideAndConquer(Rule):
    """Averages the points that never lie furthest out along a top principal component.

    Each iteration samples `coordinates`, and marks the f points that lie furthest out along the
    sample's top component. The result is the mean of those never marked.

    The paper's filtering fraction c is 1. Its error has no bound: one liar can take up the top
    component while another pushes at right angles to it.
    """

    is_random = True
    kind: Literal["dnc"] = "dnc"
    coordinates: Count = 10_000
    iterations: Count = 1

    def clients_needed(self, max_byzantine: int) -> int:
        return max(self.iterations, 2) * max_byzantine + 1

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return self.update(points, max_byzantine, None, None)

    def update(self, points: Points, max_byzantine: int, state: Any, random: Rng) -> Aggregate:
        count, kept = len(points), points.weights.copy()
        for _ in range(self.iterations):
            sample = self._sample(points, np.random.default_rng(random))
            # The Gram matrix's top eigenvector holds the points' positions along that component.
            _, positions = top_eigenpair(sample.gram_about(np.full(count, 1 / count)))
            marked = np.abs(positions).argsort(kind="stable")[count - max_byzantine :]
            if np.delete(kept, marked).any():  # past the breakdown point, none might be left
                kept[marked] = 0
        return points.combine(kept / kept.sum())

    def _sample(self, points: Points, random: np.random.Generator) -> Points:
        if points.replies.size <= self.coordinates:
            return points
        chosen = np.sort(random.choice(points.replies.size, self.coordinates, replace=False))
        vectors = np.array([vector[chosen] for vector in points.replies.vectors])
        return replace(points, replies=VectorStack(vectors))
