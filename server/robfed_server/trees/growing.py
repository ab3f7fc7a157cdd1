"""Grows one round's trees: a level in each exchange, and then the leaves."""

import numpy as np

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.randomness import generator
from robfed_common.trees.bins import Binning
from robfed_common.trees.forest import Splits
from robfed_common.trees.growth import STATISTICS
from robfed_common.trees.local import TreeContext
from robfed_common.trees.operations import HISTOGRAMS, LEAF_SUMS, LeafSums, NodeHistograms
from robfed_common.trees.settings import TreeSettings
from robfed_server.trees.cuts import Cuts
from robfed_server.trees.edges import draw_edges
from robfed_server.trees.pruning import pruned
from robfed_server.trees.sites import TreeSites

# Newton's step on a cross-entropy is far too long where a class is rare. This limits its log-odds.
LONGEST_STEP = 5.0

# Counts arrive as shares in float32, so a whole number may fall just short of itself.
SLACK = 0.25

# Without this, trees would go on splitting nodes whose rows they have long got right.
LEAST_GAIN = 0.01

# From a leaf's exact value, its rows and their labels could be counted. Later trees make up for
# what the rounding loses.
LEAF_BITS = 4

# Columns can act together only where a tree sees them all.
LEAST_COLUMNS = 5


def columns_per_round(task: TreeSettings, context: TreeContext) -> int:
    """Returns how many columns a round's trees choose from.

    By default that is half for a number. For classes, more trees get fewer.
    """
    predictor = context.predictor
    if task.column_share:
        return int(np.ceil(task.column_share * predictor.width))
    share = 0.5 if task.kind == "regress" else predictor.loss.outputs**-0.5
    return min(max(int(np.ceil(share * predictor.width)), LEAST_COLUMNS), predictor.width)


class Grower:
    def __init__(self, task: TreeSettings, context: TreeContext, sites: TreeSites) -> None:
        self._task, self._context, self._sites = task, context, sites
        self._outputs = context.predictor.loss.outputs

    def grow(self, earlier: int, quantiles: Matrix) -> Arrays:
        """Returns a tree for each output, to follow the `earlier` trees that the sites have."""
        task, predictor = self._task, self._context.predictor
        random = generator(self._context.seed, "bins", earlier)
        order = random.permutation(predictor.width)
        chosen = np.sort(order[: columns_per_round(task, self._context)])
        edges = draw_edges(quantiles[chosen], task.bins, random)
        binning = Binning.of(chosen, edges, predictor.categories, predictor.is_category)
        splits = Splits.none(self._outputs)
        for _ in range(task.depth):
            splits = splits.followed_by(self._next_level(earlier, splits, binning))
        return self._with_leaves(earlier, splits)

    def _next_level(self, earlier: int, splits: Splits, binning: Binning) -> Splits:
        level, places = Splits.none(self._outputs, 2**splits.depth), splits.open_places
        if not len(places):
            return level
        layout = binning.layout
        chosen, edges = self._typed(binning.columns), self._typed(binning.edges)
        replies = self._sites.ask(
            NodeHistograms(earlier, *self._fields(splits), chosen, len(places), layout.size, edges)
        )
        histograms = np.reshape(
            replies.vectors(HISTOGRAMS), (-1, STATISTICS, len(places), layout.size)
        )
        has_missing = np.abs(histograms[:, -1][..., layout.missing]).max(axis=(0, 1)) > 0
        cuts = Cuts.of(binning, has_missing)
        if not len(cuts.columns):
            return level
        means, is_flipped = cuts.smaller_sides(histograms, layout)
        totals = self._sites.total(replies, means, places >> splits.depth, "cuts")
        gains = self._gains(totals.swapaxes(0, 1))
        nodes = np.flatnonzero(gains.max(axis=1) > LEAST_GAIN)
        best, places = gains.argmax(axis=1)[nodes], places[nodes]
        # A missing cell that training never saw goes the way of most rows.
        is_right_larger = ~is_flipped[nodes, best]
        missing_right = np.where(cuts.is_open[best], is_right_larger, cuts.missing_right[best])
        level.columns.put(places, cuts.columns[best])
        level.thresholds.put(places, cuts.thresholds[best])
        level.missing_right.put(places, missing_right)
        return level

    def _gains(self, totals: Matrix) -> Matrix:
        """Returns each cut's fall in the loss, as (nodes, cuts), or 0 where a side is too small."""
        side, whole = totals[..., :-1], totals[..., -1:]
        rest = whole - side

        def fall(sums: Matrix) -> Matrix:
            return np.asarray(sums[0] ** 2 / (sums[1].clip(0) + self._task.l2) / 2)

        is_allowed = np.minimum(side[-1], rest[-1]) >= self._task.min_leaf_rows - SLACK
        return np.where(is_allowed, fall(side) + fall(rest) - fall(whole), 0)

    def _with_leaves(self, earlier: int, splits: Splits) -> Arrays:
        task, outputs = self._task, self._outputs
        fields = self._fields(splits)
        replies = self._sites.ask(LeafSums(earlier, *fields, outputs * 2**task.depth))
        means = np.reshape(
            replies.vectors(LEAF_SUMS), (len(replies.names), STATISTICS, outputs, -1)
        )
        means = means.transpose(2, 1, 0, 3).astype(float)
        sums = self._sites.total(replies, means, np.arange(outputs), "leaves")
        splits, sums = pruned(splits, sums, task.min_leaf_rows - SLACK)
        gradients, hessians, rows = sums.swapaxes(0, 1)
        is_leaf = rows >= task.min_leaf_rows - SLACK
        steps = -gradients / (hessians.clip(0) + task.l2) * is_leaf
        if self._context.schema.classes:
            steps = steps.clip(-LONGEST_STEP, LONGEST_STEP)
        # Exact counts would help to rebuild rows, so each share is rounded to a power of 2.
        rows = rows.clip(1) * is_leaf
        with np.errstate(divide="ignore"):
            shares = 2 ** np.log2(rows / rows.sum(axis=1, keepdims=True).clip(1)).round()
        fractions, powers = np.frexp(task.learning_rate * steps)
        values = np.ldexp(np.ldexp(fractions, LEAF_BITS).round(), powers - LEAF_BITS)
        leaves = {"leaves": values, "shares": shares}
        return splits.arrays | {name: each.astype(np.float32) for name, each in leaves.items()}

    def _fields(self, splits: Splits) -> tuple[Vector, Vector, Vector]:
        columns, thresholds, missing_right = map(self._typed, splits.arrays.values())
        return columns, thresholds, missing_right

    def _typed(self, array: np.ndarray) -> Vector:
        return array.astype(self._context.dimensions.dtype).ravel()
