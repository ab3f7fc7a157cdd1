"""Bulyan (El Mhamdi, Guerraoui and Rouault, 2018)."""

from typing import Literal

import numpy as np

from robfed_common.aggregation.points import Aggregate, Points
from robfed_common.aggregation.rules import Rule, krum_scores
from robfed_common.arrays import Indices, Matrix, Vector

# Scores closer than this, relative to the best point's first score, differ only by rounding.
TIE = 1e-9


class Bulyan(Rule):
    """Picks n − 2f points with Krum, one by one, and averages them near their median.

    Each coordinate averages the n − 4f of their values that lie nearest the median.
    """

    kind: Literal["bulyan"] = "bulyan"

    @property
    def uses_weights(self) -> bool:
        return False

    def clients_needed(self, max_byzantine: int) -> int:
        return 4 * max_byzantine + 3

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        picked = _pick(points.squared_distances, max_byzantine)
        keep = max(len(picked) - 2 * max_byzantine, 1)
        vector: Vector = np.empty(points.replies.size, points.replies.dtype)
        votes = np.zeros(len(points))
        for span, block in points.blocks(np.float64):
            values = block[picked]
            nearest = np.abs(values - np.median(values, axis=0)).argpartition(keep - 1, 0)[:keep]
            vector[span] = np.take_along_axis(values, nearest, 0).mean(axis=0)
            votes[picked] += np.bincount(nearest.ravel(), minlength=len(picked))
        return Aggregate(vector, points.shares(votes / votes.sum()))


def _pick(squared_distances: Matrix, max_byzantine: int) -> Indices:
    """Returns the indices of the n − 2f points that repeated Krum picks.

    A late pick may rest on one neighbour, so that the closest pair ties. The paper leaves that case
    open. Here the score among all the points breaks the tie, so that no client gains by its place
    in the list.
    """
    first = krum_scores(squared_distances, max_byzantine)
    left, picked = first.argsort(kind="stable").tolist(), []
    while len(left) > 2 * max_byzantine:
        scores = krum_scores(squared_distances[np.ix_(left, left)], max_byzantine)
        picked.append(left.pop(np.argmax(scores <= scores.min() + TIE * first.min())))
    return np.array(picked)
