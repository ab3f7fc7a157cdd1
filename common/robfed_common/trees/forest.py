"""Trees as arrays, and the way that rows take through them.

Each tree is laid out as a heap: the children of node i are nodes 2i + 1 and 2i + 2. A *place* is a
node's index among all the nodes of one level, tree after tree, so its children's are 2p and 2p + 1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Arrays, Indices, Matrix, Vector

Flags: TypeAlias = NDArray[np.bool_]

NO_SPLIT = -1

# The arrays of a model that have a row for each tree, and their types.
TREE_ARRAYS: dict[str, Any] = {
    "columns": np.int16,
    "thresholds": np.float32,
    "missing_right": np.bool_,
    "leaves": np.float32,
    "shares": np.float32,
}
SPLIT_ARRAYS = ("columns", "thresholds", "missing_right")


@dataclass(frozen=True)
class TreeColumns:
    """Rows as trees read them. `cells` is (columns, rows), with NaN for a missing cell.

    A column that `is_category` holds indices into the agreed categories.
    """

    cells: NDArray[np.float32]
    is_category: Flags

    def __len__(self) -> int:
        return int(self.cells.shape[1])

    @cached_property
    def numbers(self) -> Indices:
        return np.arange(len(self))

    @cached_property
    def has_categories(self) -> bool:
        return bool(self.is_category.any())

    @cached_property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.cells).any())

    def roots(self, trees: int) -> Indices:
        """Returns the place of each row at the top of each tree, as (trees, rows)."""
        return np.broadcast_to(np.arange(trees)[:, None], (trees, len(self)))


@dataclass(frozen=True)
class Splits:
    """The inner nodes of some trees. Each array is (trees, 2**depth − 1).

    A row goes right if its number is at least the threshold, or its category is the one that the
    threshold names. At a node whose column is `NO_SPLIT`, every row goes left.
    """

    columns: NDArray[np.int16]
    thresholds: NDArray[np.float32]
    missing_right: Flags

    @classmethod
    def none(cls, trees: int, nodes: int = 0) -> Self:
        shape = trees, nodes
        columns = np.full(shape, NO_SPLIT, np.int16)
        return cls(columns, np.zeros(shape, np.float32), np.zeros(shape, bool))

    @classmethod
    def of(cls, model: Arrays, trees: slice = slice(None)) -> Self:
        return cls(*(model[name][trees] for name in SPLIT_ARRAYS))

    @property
    def trees(self) -> int:
        return len(self.columns)

    @property
    def depth(self) -> int:
        return int(self.columns.shape[1]).bit_length()

    @property
    def arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in SPLIT_ARRAYS}

    @cached_property
    def above(self) -> Self:
        """All levels but the last."""
        nodes = 2 ** (self.depth - 1) - 1
        return type(self)(*(array[:, :nodes] for array in self.arrays.values()))

    def followed_by(self, level: "Splits") -> Self:
        pairs = zip(self.arrays.values(), level.arrays.values(), strict=True)
        return type(self)(*map(np.hstack, pairs))

    @cached_property
    def key(self) -> bytes:
        """Bytes that differ for any two different sets of splits of as many trees."""
        return b"".join(array.tobytes() for array in self.arrays.values())

    @cached_property
    def open_places(self) -> Indices:
        """The places that can split next: the roots, or the last splits' children."""
        if not self.depth:
            return np.arange(self.trees)
        parents = np.flatnonzero(self.columns[:, level_of(self.depth - 1)] != NO_SPLIT)
        return (2 * parents[:, None] + np.arange(2)).ravel()

    def descend(self, table: TreeColumns, places: Indices, level: int) -> Indices:
        """Returns the rows' places one level further down. Both are (trees, rows)."""
        columns, thresholds, missing_right = self._levels[level]
        cells = table.cells.take((columns * len(table)).take(places) + table.numbers)
        goes_right = cells >= thresholds.take(places)
        if table.has_categories:
            highest = np.where(table.is_category.take(columns), thresholds, np.inf)
            goes_right &= cells <= highest.take(places)
        if table.has_missing:
            goes_right |= np.isnan(cells) & missing_right.take(places)
        return np.asarray(2 * places + goes_right)

    @cached_property
    def _levels(self) -> list[tuple[Indices, Vector, Flags]]:
        """Each level's splits by place. A node that has none gets one that no row passes."""
        is_split = self.columns != NO_SPLIT
        columns = (self.columns * is_split).astype(np.intp)
        thresholds = np.where(is_split, self.thresholds, np.inf)
        missing_right = self.missing_right & is_split
        levels = map(level_of, range(self.depth))
        return [
            (columns[:, at].ravel(), thresholds[:, at].ravel(), missing_right[:, at].ravel())
            for at in levels
        ]


def level_of(level: int) -> slice:
    """Returns the nodes of one level of a heap. The root's level is 0."""
    return slice(2**level - 1, 2 ** (level + 1) - 1)


def bare_forest(base: Vector, depth: int) -> Arrays:
    """Returns a model with no trees, which gives every row the scores in `base`."""
    leaves = np.zeros((0, 2**depth), np.float32)
    splits = Splits.none(0, 2**depth - 1).arrays
    return splits | {"leaves": leaves, "shares": leaves, "base": base.astype(np.float32)}


def tree_count(model: Arrays) -> int:
    return len(model["leaves"])


def joined(model: Arrays, more: Arrays) -> Arrays:
    """Returns the model with more trees after its own."""
    return model | {name: np.concatenate([model[name], more[name]]) for name in TREE_ARRAYS}


def from_tree(model: Arrays, first: int) -> Arrays:
    """Returns the model without the trees ahead of `first`."""
    return model | {name: model[name][first:] for name in TREE_ARRAYS}


@dataclass(frozen=True)
class Scores:
    """A table's raw scores, as (outputs, rows), under one model.

    Each round adds a tree for each output. Only the rounds that are new have to be walked.
    """

    table: TreeColumns
    model: Arrays
    values: Matrix

    @classmethod
    def at_start(cls, table: TreeColumns, model: Arrays) -> Self:
        values = np.repeat(model["base"].astype(float)[:, None], len(table), axis=1)
        return cls(table, from_tree(model, tree_count(model)), values)

    def leads_to(self, model: Arrays) -> bool:
        """Returns whether `model` is this one, with or without more trees."""
        own, count = self.model, tree_count(self.model)
        same_trees = (np.array_equal(own[name], model[name][:count]) for name in TREE_ARRAYS)
        return np.array_equal(own["base"], model["base"]) and all(same_trees)

    def advanced(self, model: Arrays) -> Self:
        """Returns the scores after the next round of a model that this one leads to."""
        first = tree_count(self.model)
        trees = slice(first, first + len(self.values))
        splits, places = Splits.of(model, trees), self.table.roots(len(self.values))
        for level in range(splits.depth):
            places = splits.descend(self.table, places, level)
        so_far = model | {name: model[name][: trees.stop] for name in TREE_ARRAYS}
        return type(self)(self.table, so_far, self.values + model["leaves"][trees].take(places))
