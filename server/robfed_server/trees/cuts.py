"""The ways to split a node, and the sums on their two sides."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_common.trees.bins import BEYOND, BinLayout, Binning
from robfed_common.trees.forest import Flags


@dataclass(frozen=True)
class Cuts:
    """The candidate splits of some columns. One side of each is the bins from `first` up to `end`.

    The rest are a split's fields. Where a column has no missing cell, `missing_right` is left open.
    """

    first: Indices
    end: Indices
    columns: Indices
    thresholds: Vector
    missing_right: Flags
    is_open: Flags

    @classmethod
    def of(cls, binning: Binning, has_missing: Flags) -> Self:
        """Lists the cuts: at each edge with missing cells on either side, and each category."""
        layout, edges = binning.layout, binning.edges
        columns, bins = layout.owners, np.arange(layout.size)
        first, missing = layout.starts[columns], layout.missing[columns]
        is_present, is_category = bins != missing, layout.is_category[columns]
        padded = np.pad(edges, ((0, 0), (0, 1)), constant_values=BEYOND)
        upper = padded[columns, np.minimum(bins - first, edges.shape[1])]
        is_number, has_missing = is_present & ~is_category, has_missing[columns]
        below = np.flatnonzero(is_number & (has_missing | (upper < BEYOND)))
        above = np.flatnonzero(is_number & has_missing & (upper < BEYOND))
        alone = np.flatnonzero(is_present & is_category)
        places = np.concatenate([below, above, alone])
        return cls(
            np.concatenate([first[below], above + 1, alone]),
            np.concatenate([below + 1, missing[above], alone + 1]),
            binning.columns[columns[places]],
            np.concatenate([upper[below], upper[above], (bins - first)[alone]]).astype(np.float32),
            np.arange(len(places)) < len(below),
            (is_number & ~has_missing)[places],
        )

    def smaller_sides(self, histograms: Matrix, layout: BinLayout) -> tuple[Matrix, Flags]:
        """Returns the sums on each cut's smaller side and then the node's, and which sides changed.

        `histograms` is (sites, 3, nodes, bins), and the sums are (nodes, 3, sites, cuts + 1). The
        defence leaves a lie as much room as a sum has noise. If the smaller side were the node less
        the larger, that room would be enough to make any sliver look like the best split.
        """
        sites, statistics, nodes, bins = histograms.shape
        running = np.zeros((nodes, statistics, sites, bins + 1))
        np.cumsum(histograms.transpose(2, 1, 0, 3), axis=-1, dtype=float, out=running[..., 1:])
        sums = running.take(np.append(self.end, layout.sizes[0]), axis=-1)
        sums -= running.take(np.append(self.first, 0), axis=-1)
        sides, whole = sums[..., :-1], sums[..., -1:]
        # Each site that has rows in the node has one vote on which side is smaller.
        shares = ratio(sides[:, -1], whole[:, -1]).clip(0, 1)
        is_flipped = 2 * shares.sum(axis=1) > (whole[:, -1] > 0).sum(axis=1)
        np.subtract(whole, sides, out=sides, where=is_flipped[:, None, None])
        return sums, is_flipped
