"""FLTrust (Cao, Fang, Liu and Gong, 2021)."""

from typing import Literal

import numpy as np

from robfed_common.aggregation.points import Aggregate, Points
from robfed_common.aggregation.rules import Rule
from robfed_common.arrays import Vector, norm

# Below this, squares underflow and a length comes out too short. Such a point counts as zero.
SHORTEST = 1e-140


class FlTrust(Rule):
    """Scales each point to the reference's length, and weighs it by its cosine with the reference.

    A negative cosine counts as zero, and if no point is left the result is zero.
    """

    needs_reference = True
    compares_pairs = False
    kind: Literal["fltrust"] = "fltrust"

    @property
    def uses_weights(self) -> bool:
        return False

    def clients_needed(self, max_byzantine: int) -> int:
        return max_byzantine + 1

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        reference = points.reference
        assert reference is not None
        squares, products = np.zeros((2, len(points)))
        for span, block in points.blocks(np.float64):
            squares += np.vecdot(block, block)
            products += block @ reference[span]
        lengths = np.where(squares > SHORTEST**2, np.sqrt(squares), np.inf)
        trust = products.clip(0) / lengths  # the cosines, up to a common factor
        trust /= trust.sum() or 1
        factors = trust * norm(reference) / lengths
        vector: Vector = np.empty(points.replies.size, points.replies.dtype)
        # In float32, the factor of a very short point would overflow.
        for span, block in points.blocks(np.float64):
            vector[span] = factors @ block
        return Aggregate(vector, points.shares(trust))
