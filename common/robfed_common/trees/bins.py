"""The bins of one round's columns, and where each column's lie in a histogram."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from robfed_common.arrays import Indices, Matrix
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.trees.forest import Flags

# No cell reaches this. It pads a column's edges, and as a threshold it sends every number left.
BEYOND = np.float32(2 * MAX_MAGNITUDE)

# The points at which a site counts a column's values in one exchange, and the exchanges it takes.
GRID_POINTS, GRID_PASSES = 511, 4


@dataclass(frozen=True)
class BinLayout:
    """The bins of some columns, end to end. Each column's last bin is for its missing cells."""

    sizes: Indices
    is_category: Flags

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


@dataclass(frozen=True)
class Binning:
    """The `columns` that a round's trees may split, and their rising `edges`, padded with `BEYOND`.

    A column of categories has no edges, and a bin for each category.
    """

    columns: Indices
    edges: Matrix
    layout: BinLayout

    @classmethod
    def of(cls, columns: Indices, edges: Matrix, categories: Indices, is_category: Flags) -> Self:
        """Lays out the bins. The last two arguments describe all of the table's columns."""
        is_category = is_category[columns]
        edges = np.where(is_category[:, None], BEYOND, edges)
        sizes = np.where(is_category, categories[columns], (edges < BEYOND).sum(axis=1) + 1) + 1
        return cls(columns, edges, BinLayout(sizes, is_category))

    def key(self) -> bytes:
        """Returns bytes that differ for any two different binnings of one table."""
        return self.columns.tobytes() + b"|" + self.edges.tobytes()

    def bins(self, cells: Matrix) -> Indices:
        """Returns each cell's bin within its column. Both are (these columns, rows)."""
        sizes, is_category = self.layout.sizes, self.layout.is_category
        bins = np.zeros(cells.shape, np.min_scalar_type(sizes.max()))
        bins[is_category] = np.fmax(cells[is_category], 0)
        for edges in self.edges.T:
            bins += (cells >= edges[:, None]).view(np.uint8)
        if (is_missing := np.isnan(cells)).any():
            np.copyto(bins, (sizes - 1).astype(bins.dtype)[:, None], where=is_missing)
        return bins
