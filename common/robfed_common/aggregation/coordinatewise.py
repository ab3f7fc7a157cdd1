"""Order statistics of each coordinate."""

import numpy as np

from robfed_common.aggregation.points import Aggregate, Points
from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Indices, Matrix, Vector

SAMPLED_COORDINATES = 32


def trimmed_mean(points: Points, trim: int) -> Aggregate:
    """Returns each coordinate's weighted mean, without its `trim` least and greatest values."""
    return _average(points, trim, median=False)


def median(points: Points) -> Aggregate:
    """Returns each coordinate's weighted median."""
    return _average(points, (len(points) - 1) // 2, median=True)


def _average(points: Points, trim: int, *, median: bool) -> Aggregate:
    count, dtype = len(points), points.replies.dtype

    def votes(order: Indices) -> Matrix:
        """Returns how much each rank's value counts in its coordinate, as (coordinates, ranks)."""
        ranked = points.weights[order]
        if median:
            above = ranked.cumsum(axis=1)
            ranked = 1.0 * ((above >= 0.5 - 1e-12) & (above - ranked <= 0.5 + 1e-12))
        else:
            ranked[:, :trim] = ranked[:, count - trim :] = 0
        return np.asarray(ranked / (ranked @ np.ones(count))[:, None])

    vector: Vector = np.empty(points.replies.size, dtype)
    for span, block in points.blocks(dtype):
        if span.start == 0:
            sample = block.T[:: max(block.shape[1] // SAMPLED_COORDINATES, 1)].argsort(axis=1)
        if points.is_uniform:
            vector[span] = trimmed_column_means(block, trim)
        else:
            columns = block.T.copy()
            vector[span] = np.vecdot(votes(columns.argsort(axis=1)), np.sort(columns, axis=1))
    shares = np.bincount(sample.ravel(), votes(sample).ravel()) / len(sample)
    return Aggregate(vector, points.shares(shares))
