"""The hot loop: sums of the rows' statistics, by node and bin."""

import numpy as np

from robfed_common.arrays import Indices, Matrix

# The cells of one sparse product. Their indices stay in the processor's cache.
BLOCK = 2**17
_ONES = np.ones(BLOCK)


def histograms(
    bins: Indices, size: int, statistics: Matrix, picks: Indices, nodes: Indices, count: int
) -> Matrix:
    """Returns the sums as (statistics, `count` nodes, `size` bins).

    `bins` is (rows, columns), and `statistics` is (outputs × rows, statistics). `picks` are indices
    into the latter, and `nodes` says where each is added. As the product of a sparse matrix of ones
    with the statistics, all of them are summed in one compiled pass.
    """
    from scipy.sparse import csc_array

    rows, width = bins.shape
    step, sources = BLOCK // width, picks if len(statistics) == rows else picks % rows
    offsets = (nodes * size).astype(np.int32)
    sums = np.zeros((count * size, statistics.shape[1]))
    for first in range(0, len(picks), step):
        block = picks[first : first + step]
        cells = offsets[first : first + step].repeat(width)
        cells += bins.take(sources[first : first + step], axis=0).ravel()
        bounds = np.arange(0, cells.size + 1, width, dtype=np.int32)
        members = csc_array((_ONES[: cells.size], cells, bounds), (len(sums), len(block)))
        sums += members @ statistics.take(block, axis=0)
    return sums.T.reshape(-1, count, size)
