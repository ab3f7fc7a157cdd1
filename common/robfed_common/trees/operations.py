"""What a coordinator asks in order to grow trees.

Each sum is divided by the site's training rows, since secure sums weigh a reply by those.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.losses import VALIDATION
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.tasks.operations import ModelOperation
from robfed_common.trees.bins import GRID_POINTS, BinLayout, Binning
from robfed_common.trees.forest import NO_SPLIT, TREE_ARRAYS, Splits, joined, tree_count
from robfed_common.trees.growth import STATISTICS
from robfed_common.trees.local import LocalTrees
from robfed_common.trees.merging import without_small_bins
from robfed_common.trees.predictor import TreePredictor

MAX_BINS = 64
MAX_REPLY_SIZE = 2**24

VALUE_SHARES = Part(
    "value-shares",
    lambda request, _: len(request.grid) // GRID_POINTS * (GRID_POINTS + 2),
    non_negative=True,
)
HISTOGRAMS = Part("histograms", lambda request, _: STATISTICS * request.nodes * request.bins)
LEAF_SUMS = Part("leaf-sums", lambda request, _: STATISTICS * request.leaves)
LOSS_CHANGE = Part("loss-change", lambda *_: 1)
BEHIND = Part("behind", lambda *_: 1, non_negative=True)


@operation
class ValueShares(Operation):
    """Asks for the share of the rows between the points of a grid, in each column of numbers."""

    reveals = "a histogram of each column of numbers, in which no count is small"
    works_on = LocalTrees
    parts = (VALUE_SHARES,)
    additive = True
    grid: Vector

    def compute(self, local: LocalTrees, state: Arrays) -> Computed:
        table = local.workspace.table
        columns = np.flatnonzero(~table.is_category)
        if not 0 < len(self.grid) == len(columns) * GRID_POINTS:
            raise ProtocolError("a grid for other columns than the table has")
        grids = self.grid.reshape(len(columns), -1).astype(np.float32)
        if not (np.diff(grids) >= 0).all():
            raise ProtocolError("a grid whose points do not rise")
        bounds = np.pad(grids, ((0, 0), (0, 1)), constant_values=np.nan)  # NaN sorts last
        below = [np.sort(table.cells[at]).searchsorted(bounds[n]) for n, at in enumerate(columns)]
        counts = np.diff(below, prepend=0, append=len(table))
        layout = BinLayout(np.array([GRID_POINTS + 2]), np.array([False]))
        merged = without_small_bins(np.array([counts], float), layout, local.least_rows)
        return [merged.ravel() / len(table)], state

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return {"grid": range(dimensions.model + 1)}


@operation
class AddTrees(ModelOperation):
    """Hands over the trees from `first` on, and asks how the last `window` rounds moved the loss.

    A site that lacks some earlier trees says that it is behind, and is then sent them all.
    """

    reveals = "how the mean loss has changed, on the training rows that decide when to stop"
    works_on = LocalTrees
    parts = (LOSS_CHANGE, BEHIND)
    additive = True
    first: int
    window: int

    def compute(self, local: LocalTrees, state: Arrays) -> Computed:
        if (added := self.added_to(state, local)) is state:
            return [np.zeros(1), np.ones(1)], state
        losses = local.workspace.at(added).losses
        local.note_loss(VALIDATION, lambda: losses[-1] if local.is_stopping.any() else np.nan)
        change = losses[-1] - losses[max(len(losses) - 1 - self.window, 0)]
        return [np.array([change]), np.zeros(1)], added

    def added_to(self, state: Arrays, local: LocalTrees) -> Arrays:
        """Returns the next state, which is `state` itself at a site that is behind."""
        model, predictor = self.arrays(local.context), local.context.predictor
        if self.first + tree_count(model) > predictor.most_rounds * predictor.loss.outputs:
            raise ProtocolError(f"trees of over {predictor.most_rounds:,} rounds")
        if self.first:
            return joined(state, model) if state and tree_count(state) == self.first else state
        return {name: model[name].copy() for name in (*TREE_ARRAYS, "base")}


@dataclass(frozen=True, eq=False)
class GrowingOperation(Operation):
    """A request about the trees that follow the first `trees`, whose splits so far it carries.

    A site that lacks those earlier trees answers as if it had no rows.
    """

    works_on = LocalTrees
    additive = True

    trees: int
    columns: Vector
    thresholds: Vector
    missing_right: Vector

    def compute(self, local: LocalTrees, state: Arrays) -> Computed:
        splits = self.splits(local)
        if not state or tree_count(state) != self.trees:
            return list(map(np.zeros, self.reply_sizes(local.context.dimensions).values())), state
        return [self.sums(splits, local, state).ravel() / len(local.train)], state

    def sums(self, splits: Splits, local: LocalTrees, state: Arrays) -> Vector:
        raise NotImplementedError

    def splits(self, local: LocalTrees) -> Splits:
        """Returns the splits, once they have been found to be the top levels of trees."""
        predictor = local.context.predictor
        return _splits(self, predictor.loss.outputs, predictor.depth, predictor.width)

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return dict.fromkeys(vars(self), range(dimensions.model + 1))

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if not 0 < sum(self.reply_sizes(dimensions).values()) <= MAX_REPLY_SIZE:
            raise ProtocolError(f"a request for no sums, or for over {MAX_REPLY_SIZE:,}")


@operation
class NodeHistograms(GrowingOperation):
    """Asks for the sums in the `bins` of the `chosen` columns, in the `nodes` that may split."""

    reveals = "sums of the rows' errors and counts, by node and bin, each over several rows"
    parts = (HISTOGRAMS,)
    chosen: Vector
    nodes: int
    bins: int
    edges: Vector

    def sums(self, splits: Splits, local: LocalTrees, state: Arrays) -> Vector:
        binning = self.binning(local.context.predictor)
        if (len(splits.open_places), binning.layout.size) != (self.nodes, self.bins):
            raise ProtocolError("a request for other nodes or bins than the trees have")
        return local.workspace.at(state).growth.histograms(splits, binning)

    def binning(self, predictor: TreePredictor) -> Binning:
        """Returns the chosen columns with their `edges`, once these have been found to fit."""
        return _binning(self, *predictor.kinds)


@operation
class LeafSums(GrowingOperation):
    """Asks for the sums in all the `leaves` of a round's trees."""

    reveals = "sums of the rows' errors and counts, by leaf, each over several rows"
    parts = (LEAF_SUMS,)
    leaves: int

    def sums(self, splits: Splits, local: LocalTrees, state: Arrays) -> Vector:
        if self.leaves != splits.trees * 2**splits.depth:
            raise ProtocolError("a request for other leaves than the trees have")
        return local.workspace.at(state).growth.leaf_sums(splits)


# The sites of one process are handed the same request in turn, so the last one's reading is kept.
@lru_cache(maxsize=1)
def _splits(request: GrowingOperation, outputs: int, depth: int, width: int) -> Splits:
    vectors, size = (request.thresholds, request.missing_right), len(request.columns)
    sizes = [outputs * (2**levels - 1) for levels in range(depth + 1)]
    if size not in sizes or any(len(vector) != size for vector in vectors):
        raise ProtocolError("splits that are no levels of this task's trees")
    columns = _indices(request.columns, NO_SPLIT, width).reshape(outputs, -1)
    is_split = columns != NO_SPLIT
    if (is_split[:, 1:] > is_split.repeat(2, axis=1)[:, : columns.shape[1] - 1]).any():
        raise ProtocolError("a split below a leaf")
    thresholds, missing_right = (vector.reshape(columns.shape) for vector in vectors)
    return Splits(columns.astype(np.int16), thresholds.astype(np.float32), missing_right > 0)


@lru_cache(maxsize=1)
def _binning(
    request: NodeHistograms, categories: tuple[int, ...], is_category: tuple[bool, ...]
) -> Binning:
    chosen = _indices(request.chosen, 0, len(categories))
    if not len(chosen) or (np.diff(chosen) <= 0).any():
        raise ProtocolError("no columns, or columns out of order")
    if len(request.edges) not in range(len(chosen), len(chosen) * MAX_BINS, len(chosen)):
        raise ProtocolError("edges that do not fit the columns")
    edges = request.edges.reshape(len(chosen), -1).astype(np.float32)
    if not (edges == np.sort(edges)).all():  # NaN fails too
        raise ProtocolError("edges that do not rise")
    return Binning.of(chosen, edges, np.array(categories), np.array(is_category))


def _indices(vector: Vector, least: int, end: int) -> Indices:
    if not ((vector >= least) & (vector < end)).all():  # NaN fails too
        raise ProtocolError("a column that the table lacks")
    return vector.astype(np.intp)
