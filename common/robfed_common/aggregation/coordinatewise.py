"""Order statistics of each coordinate."""

import numpy as np

from robfed_common.aggregation.cloud import Cloud, Combined
from robfed_common.arrays import Matrix, Vector

SAMPLED_COORDINATES = 32


def trimmed_mean(cloud: Cloud, trim: int) -> Combined:
    """Each coordinate's weighted mean, less its `trim` least and `trim` greatest values."""
    return _average(cloud, trim, median=False)


def median(cloud: Cloud) -> Combined:
    return _average(cloud, (len(cloud) - 1) // 2, median=True)


def _average(cloud: Cloud, trim: int, *, median: bool) -> Combined:
    count, dtype = len(cloud), cloud.replies.dtype
    factors = np.full(count - 2 * trim, 1 / (count - 2 * trim), dtype)

    def votes(columns: Matrix) -> Matrix:
        """(coordinates, points): how much each value counts in its coordinate."""
        order = columns.argsort(axis=1)
        ranked = cloud.weights[order]
        if median:
            above = ranked.cumsum(axis=1)
            ranked = 1.0 * ((above >= 0.5 - 1e-12) & (above - ranked <= 0.5 + 1e-12))
        else:
            ranked[:, :trim] = ranked[:, count - trim :] = 0
        result = np.empty_like(ranked)
        np.put_along_axis(result, order, ranked / ranked.sum(axis=1, keepdims=True), axis=1)
        return result

    vector: Vector = np.empty(cloud.replies.size, dtype)
    for span, block in cloud.blocks(dtype):
        columns = block.T.copy()
        if span.start == 0:
            sample = columns[:: max(len(columns) // SAMPLED_COORDINATES, 1)].copy()
        if cloud.is_uniform:
            columns.sort(axis=1)
            vector[span] = columns[:, trim : count - trim] @ factors
        else:
            vector[span] = (votes(columns) * columns).sum(axis=1)
    return Combined(vector, cloud.shares(votes(sample).mean(axis=0)))
