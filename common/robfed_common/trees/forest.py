"""Trees as arrays, and the way that rows take through them.

Each tree is laid out as a heap: the children of node i are nodes 2i + 1 and 2i + 2. A *place* is a
node's index among all the nodes of one level, tree after tree, so its children's are 2p and 2p + 1.
"""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class TreeColumns:
    """Rows as trees read them. `cells` is (columns, rows), with NaN for a missing cell.

    A column that `is_category` holds indices into the agreed categories.
    """

    cells: NDArray[np.float32]
    is_category: Flags

    def __len__(self) -> int:
        return int(self.cells.shape[1])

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
        return cls(*(model[name][trees] for name in ("columns", "thresholds", "missing_right")))

    @property
    def trees(self) -> int:
        return len(self.columns)

    @property
    def depth(self) -> int:
        return int(self.columns.shape[1]).bit_length()

    def down_to(self, depth: int) -> Self:
        """Returns the first `depth` levels."""
        return type(self)(*(array[:, : 2**depth - 1] for array in vars(self).values()))

    def followed_by(self, level: "Splits") -> Self:
        pairs = zip(vars(self).values(), vars(level).values(), strict=True)
        return type(self)(*map(np.hstack, pairs))

    def key(self) -> bytes:
        """Returns bytes that differ for any two different sets of splits of as many trees."""
        return b"".join(array.tobytes() for array in vars(self).values())

    def open_places(self) -> Indices:
        """Returns the places that can split next: the roots, or the last splits' children."""
        if not self.depth:
            return np.arange(self.trees)
        parents = np.flatnonzero(self.columns[:, level_of(self.depth - 1)] != NO_SPLIT)
        return (2 * parents[:, None] + np.arange(2)).ravel()

    def descend(self, table: TreeColumns, places: Indices, level: int) -> Indices:
        """Returns the rows' places one level further down. Both are (trees, rows)."""
        columns, thresholds, missing_right = (
            array[:, level_of(level)].ravel() for array in vars(self).values()
        )
        is_split = columns != NO_SPLIT
        if not is_split.any():
            return 2 * places
        starts = (columns * is_split).astype(np.intp) * len(table)
        cells = table.cells.take(starts.take(places) + np.arange(len(table)))
        goes_right = cells >= np.where(is_split, thresholds, np.inf).take(places)
        if (is_category := table.is_category[columns] & is_split).any():
            goes_right &= cells <= np.where(is_category, thresholds, np.inf).take(places)
        if (missing_right := missing_right & is_split).any():
            goes_right |= np.isnan(cells) & missing_right.take(places)
        return np.asarray(2 * places + goes_right)


def level_of(level: int) -> slice:
    """Returns the nodes of one level of a heap. The root's level is 0."""
    return slice(2**level - 1, 2 ** (level + 1) - 1)


def bare_forest(base: Vector, depth: int) -> Arrays:
    """Returns a model with no trees, which gives every row the scores in `base`."""
    leaves = np.zeros((0, 2**depth), np.float32)
    splits = vars(Splits.none(0, 2**depth - 1))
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
