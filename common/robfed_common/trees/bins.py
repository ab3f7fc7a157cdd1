"""Bins, and where each column's lie in a histogram."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from robfed_common.arrays import Indices, Matrix
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.trees.forest import Flags, TreeColumns

# No cell reaches this. It pads a column's edges, and as a threshold it sends every number left.
BEYOND = np.float32(2 * MAX_MAGNITUDE)

# The points at which a site counts a column's values in one exchange, and the exchanges it takes.
GRID_POINTS, GRID_PASSES = 511, 4


@dataclass(frozen=True)
class BinLayout:
    """The bins of some columns, end to end. Each column's last bin is for its missing cells."""

    sizes: Indices
    is_category: Flags

    @classmethod
    def of(cls, edges: Matrix, categories: Indices, is_category: Flags) -> Self:
        """Builds the layout of all columns, from their rising `edges` and numbers of categories."""
        sizes = np.where(is_category, categories, (edges < BEYOND).sum(axis=1) + 1) + 1
        return cls(sizes, is_category)

    def only(self, columns: Indices) -> Self:
        return type(self)(self.sizes[columns], self.is_category[columns])

    @cached_property
    def size(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def starts(self) -> Indices:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def missing(self) -> Indices:
        """The bin of each column's missing cells."""
        return np.asarray(self.starts + self.sizes - 1)

    @cached_property
    def owners(self) -> Indices:
        """The column of each bin."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def binned(self, table: TreeColumns, edges: Matrix) -> Indices:
        """Returns each cell's bin, as (rows, columns)."""
        bins = np.empty(table.cells.shape, np.uint16 if self.size <= 2**16 else np.int32)
        for column, cells in enumerate(table.cells):
            own = cells if self.is_category[column] else edges[column].searchsorted(cells, "right")
            bins[column] = np.where(
                np.isnan(cells), self.missing[column], self.starts[column] + own
            )
        return np.ascontiguousarray(bins.T)
