"""One round's trees at one site, as the coordinator grows them level by level."""

from typing import cast

import numpy as np

from robfed_common.arrays import Indices, Matrix
from robfed_common.randomness import generator
from robfed_common.trees.bins import Binning
from robfed_common.trees.forest import Splits, TreeColumns
from robfed_common.trees.histograms import FEW_CELLS, BinnedRows
from robfed_common.trees.merging import rounded_sides, without_small_bins

# Each sum has three statistics: the gradient, the Hessian, and the count of rows.
STATISTICS = 3

# More draws than a level can need.
LEVEL_STRIDE = 3**30


class Growth:
    """Computes a site's sums under any splits. `statistics` is (outputs × rows, 3).

    It remembers the last level, from which the next one follows quickly. Without that, it starts
    from the roots and takes the same steps, so no reply's bits depend on earlier requests. Only the
    site knows `secret`, which seeds the way that a few rows take.
    """

    def __init__(self, table: TreeColumns, statistics: Matrix, min_count: int, secret: int) -> None:
        self._table, self._statistics = table, statistics
        self._min_count, self._random = min_count, generator(secret)
        self._first_state = cast(np.random.PCG64, self._random.bit_generator).state
        self._weights = statistics[:, -1].copy()
        self._binned: dict[bytes, BinnedRows] = {}
        self._last_places: dict[bytes, Indices] = {}
        self._last_sums: dict[bytes, Matrix] = {}

    def histograms(self, splits: Splits, binning: Binning) -> Matrix:
        """Returns the sums in the bins, as (3, open places, bins)."""
        if (key := binning.key()) not in self._binned:
            self._binned, self._last_sums = {key: BinnedRows(self._table, binning)}, {}
        sums = self._exact_sums(splits, self._binned[key])
        return without_small_bins(sums, binning.layout, self._min_count)

    def leaf_sums(self, splits: Splits) -> Matrix:
        """Returns the sums in the leaves, as (3, trees, leaves)."""
        places, count = self._places(splits).ravel(), splits.trees * 2**splits.depth
        sums = np.stack([np.bincount(places, each, count) for each in self._statistics.T])
        return np.asarray(sums * (sums[-1] >= self._min_count)).reshape(
            STATISTICS, splits.trees, -1
        )

    def _places(self, splits: Splits) -> Indices:
        if not splits.depth:
            return self._table.roots(splits.trees)
        if (key := splits.key) not in self._last_places:
            above = self._places(splits.above)
            places = splits.descend(self._table, above, splits.depth - 1)
            random = self._random_at(splits.depth)
            self._last_places = {key: rounded_sides(places, self._weights, self._min_count, random)}
        return self._last_places[key]

    def _random_at(self, depth: int) -> np.random.Generator:
        """Returns the same draws for a level each time, at less cost than a new generator."""
        bits = cast(np.random.PCG64, self._random.bit_generator)
        bits.state = self._first_state
        bits.advance(depth * LEVEL_STRIDE)
        return self._random

    def _exact_sums(self, splits: Splits, rows: BinnedRows) -> Matrix:
        """Sums the nodes. In a large table, the larger of two children is found by subtraction."""
        if (key := splits.key) in self._last_sums:
            return self._last_sums[key]
        places = self._places(splits).ravel()
        nodes = np.full(splits.trees * 2**splits.depth, -1)
        if not splits.depth or len(places) * rows.width <= FEW_CELLS:
            count = len(splits.open_places)
            nodes[splits.open_places] = np.arange(count)
            sums = self._node_sums(rows, places, nodes, count)
        else:
            above, pairs = splits.above, splits.open_places.reshape(-1, 2)
            parents = above.open_places.searchsorted(pairs[:, 0] // 2)
            whole = self._exact_sums(above, rows)[:, parents]
            counts = np.bincount(places, minlength=len(nodes))
            order, sides = np.arange(len(pairs)), counts[pairs].argmin(axis=1)
            nodes[pairs[order, sides]] = order
            smaller = self._node_sums(rows, places, nodes, len(pairs))
            larger = whole - smaller
            sums = np.empty((STATISTICS, pairs.size, whole.shape[-1]))
            # Rounding would leave a trace of the rows in a bin that they have all left.
            sums[:, 2 * order + 1 - sides] = larger * (larger[-1] > 0)
            sums[:, 2 * order + sides] = smaller
        self._last_sums = {key: sums}
        return sums

    def _node_sums(self, rows: BinnedRows, places: Indices, nodes: Indices, count: int) -> Matrix:
        """Adds each row to the node of its place, unless that is −1."""
        picks = (nodes >= 0).take(places).nonzero()[0]
        return rows.histograms(self._statistics, picks, nodes.take(places.take(picks)), count)
