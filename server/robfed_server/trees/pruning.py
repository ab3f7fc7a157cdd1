"""Takes out each split that turns out to leave too few rows on one side."""

from typing import NamedTuple

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.trees.forest import NO_SPLIT, Splits


class _Branch(NamedTuple):
    """A subtree and the sums of its rows. `node` is where its split was in the heap."""

    sums: Vector
    node: int = 0
    children: tuple["_Branch", ...] = ()


def pruned(splits: Splits, sums: Matrix, least: float) -> tuple[Splits, Matrix]:
    """Returns trees whose leaves all have `least` rows, and their (trees, 3, leaves) sums.

    Histograms only estimate the counts, since sites merge their small bins. The larger side of such
    a split takes its place, so that one sliver at the top does not cost the whole tree.
    """
    inner = splits.columns.shape[1]
    kept, kept_sums = Splits.none(splits.trees, inner), np.zeros_like(sums)
    fields = list(zip(kept.arrays.values(), splits.arrays.values(), strict=True))

    def first_leaf(node: int) -> int:
        return node - inner if node >= inner else first_leaf(2 * node + 1)

    def read(tree: int, node: int) -> _Branch:
        if node >= inner or splits.columns[tree, node] == NO_SPLIT:
            return _Branch(sums[tree, :, first_leaf(node)])
        sides = read(tree, 2 * node + 1), read(tree, 2 * node + 2)
        smaller, larger = sorted(sides, key=lambda side: side.sums[-1])
        both = smaller.sums + larger.sums
        if smaller.sums[-1] >= least:
            return _Branch(both, node, sides)
        return larger if larger.children else _Branch(both)

    def write(tree: int, node: int, branch: _Branch) -> None:
        if not branch.children:
            kept_sums[tree, :, first_leaf(node)] = branch.sums
            return
        for target, source in fields:
            target[tree, node] = source[tree, branch.node]
        for place, child in enumerate(branch.children, 2 * node + 1):
            write(tree, place, child)

    for tree in range(splits.trees):
        write(tree, 0, read(tree, 0))
    return kept, kept_sums
