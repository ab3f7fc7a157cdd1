"""The hot loop: sums of the rows' statistics, by node and bin."""

import numpy as np

from robfed_common.arrays import Indices, Matrix
from robfed_common.trees.bins import Binning
from robfed_common.trees.forest import TreeColumns

# The cells that are binned or summed at a time. They stay in the processor's cache.
BLOCK = 2**17
_ONES = np.ones(BLOCK)

# With no more cells than this, the shortest way is the quickest: the cost is in the calls.
FEW_CELLS = 2**14

# Pairs of columns pay only where each of their joint bins has about this many cells.
CELLS_FOR_PAIRS = 2**10


class BinnedRows:
    """A table's rows in one round's bins.

    With many rows, two columns are summed as one that has a bin for each pair of theirs. That
    halves the work, and their own histograms are the margins of the joint one.
    """

    def __init__(self, table: TreeColumns, binning: Binning) -> None:
        sizes, width = binning.layout.sizes, len(binning.columns)
        firsts, seconds = sizes[::2], np.append(sizes[1::2], np.ones(width % 2, int))
        is_paired = CELLS_FOR_PAIRS * (firsts @ seconds) <= len(table) * width
        self._pairs = list(zip(firsts, seconds, strict=True)) if is_paired else []
        self.width, self._bins = width, binning.layout.size
        sizes = firsts * seconds if is_paired else sizes
        self._starts, self._size = sizes.cumsum() - sizes, int(sizes.sum())

        dtype, step = np.min_scalar_type(self._size), BLOCK // width
        self._codes = np.empty((len(table), len(sizes)), dtype)
        for first in range(0, len(table), step):
            codes = own = binning.bins(table.cells[binning.columns, first : first + step])
            if is_paired:
                codes = own[::2] * seconds.astype(dtype)[:, None]
                codes[: width // 2] += own[1::2]
            self._codes[first : first + step] = (codes + self._starts.astype(dtype)[:, None]).T

    def histograms(self, statistics: Matrix, picks: Indices, nodes: Indices, count: int) -> Matrix:
        """Returns the sums as (statistics, `count` nodes, bins).

        `statistics` is (outputs × rows, statistics). `picks` are indices into that, and `nodes`
        says where each is added.
        """
        sums = self._sums(statistics, picks, nodes, count)
        margins = []
        for start, (first, second) in zip(self._starts, self._pairs, strict=False):
            joint = sums[..., start : start + first * second].reshape(-1, count, first, second)
            margins += [joint.sum(axis=3), joint.sum(axis=2)]
        return np.concatenate(margins, axis=-1)[..., : self._bins] if margins else sums

    def _sums(self, statistics: Matrix, picks: Indices, nodes: Indices, count: int) -> Matrix:
        """Sums in one compiled pass, as a sparse matrix of ones times the statistics."""
        rows, width = self._codes.shape
        sources = picks if len(statistics) == rows else picks % rows
        offsets = (nodes * self._size).astype(np.int32)
        if len(picks) * width <= FEW_CELLS:
            cells = (self._codes.take(sources, axis=0) + offsets[:, None].astype(np.intp)).ravel()
            weights = statistics.take(picks, axis=0).T.repeat(width, axis=1)
            by_bin = [np.bincount(cells, each, count * self._size) for each in weights]
            return np.array(by_bin, float).reshape(-1, count, self._size)

        from scipy.sparse import csc_array

        sums = np.zeros((count * self._size, statistics.shape[1]))
        # Each block adds to all the sums, so it must have more cells than there are of those.
        ones = _ONES if 4 * len(sums) <= BLOCK else np.ones(min(4 * len(sums), len(picks) * width))
        step = max(len(ones) // width, 1)
        for first in range(0, len(picks), step):
            block = picks[first : first + step]
            cells = offsets[first : first + step].repeat(width)
            cells += self._codes.take(sources[first : first + step], axis=0).ravel()
            bounds = np.arange(0, cells.size + 1, width, dtype=np.int32)
            members = csc_array((ones[: cells.size], cells, bounds), (len(sums), len(block)))
            sums += members @ statistics.take(block, axis=0)
        return sums.T.reshape(-1, count, self._size)
