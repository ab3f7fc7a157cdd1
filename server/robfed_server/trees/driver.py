"""Drives boosting: agrees on the bins, adds trees round by round, and stops when they overfit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import cast

import numpy as np

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.protocol.named_arrays import pack
from robfed_common.text import some_names
from robfed_common.trees.bins import BEYOND
from robfed_common.trees.forest import NO_SPLIT, bare_forest, from_tree, joined, tree_count
from robfed_common.trees.growth import STATISTICS
from robfed_common.trees.local import TreeContext
from robfed_common.trees.operations import (
    BEHIND,
    MAX_REPLY_SIZE,
    VALUE_SHARES,
    AddTrees,
    ValueShares,
)
from robfed_common.trees.settings import TreeSettings
from robfed_server.federation.replies import Replies
from robfed_server.run.driver import Driver
from robfed_server.run.resources import Resources
from robfed_server.run.summary import Summary
from robfed_server.stateful import Progress
from robfed_server.trees.edges import QUANTILES, agree_on_quantiles
from robfed_server.trees.effects import summarise
from robfed_server.trees.growing import Grower, columns_per_round
from robfed_server.trees.sites import TreeSites
from robfed_server.trees.xgboost_file import write_xgboost


@dataclass(frozen=True, kw_only=True)
class Boosting(Progress):
    """The forest so far, and each column's quantiles, on which the first round agreed."""

    forest: Arrays
    quantiles: Matrix


class TreeDriver(Driver[Boosting]):
    method = "boosted trees"
    context: TreeContext

    def __init__(self, run: Resources, context: TreeContext) -> None:
        super().__init__(run, context)
        self._task = cast(TreeSettings, run.plan.task)
        self._check_sizes()
        self._sites = TreeSites(run, context)
        self._grower = Grower(self._task, context, self._sites)
        self.defense = str(self._sites)
        self.stateful = {"mixes": self._sites.mixes, "reputation": self._sites.reputation}

    def start(self) -> Boosting:
        predictor = self.context.predictor
        forest = bare_forest(np.zeros(predictor.loss.outputs), predictor.depth)
        return Boosting(forest=forest, quantiles=np.full((predictor.width, QUANTILES), BEYOND))

    def step(self, state: Boosting) -> Boosting:
        if not (earlier := tree_count(state.forest)):
            state = self._set_up(state)
        trees = self._grower.grow(earlier, state.quantiles)
        state = replace(state, forest=joined(state.forest, trees))
        replies = self._hand_over(state, earlier)
        rounds = tree_count(state.forest) // self.context.predictor.loss.outputs
        if not 0 < self._task.patience <= rounds:
            return state
        return replace(state, converged=self._sites.loss_change(replies) > 0)

    def model(self, state: Boosting) -> Arrays:
        return state.forest

    def influence(self) -> dict[str, float]:
        return self._sites.close_round()

    def closing_warnings(self, state: Boosting) -> list[str]:
        warnings = list(self._unchecked_classes())
        if (state.forest["columns"] == NO_SPLIT).all():
            warnings.append(
                "No tree found a split, so every row gets the same prediction. A leaf needs "
                "task.min_leaf_rows rows, at more than defense.max_byzantine sites."
            )
        return warnings

    def report(self, state: Boosting, summary: Summary) -> None:
        if tree_count(state.forest):
            summary.trees = summarise(state.forest, self.context.predictor)
            write_xgboost(self.run.folder.path, state.forest, self.context.predictor)

    def _set_up(self, state: Boosting) -> Boosting:
        """Agrees on the quantiles and the scores ahead of the first tree, and tells the sites."""
        self._sites.learn_mixes()
        quantiles, is_number = state.quantiles.copy(), ~self.context.predictor.is_category
        if is_number.any():
            quantiles[is_number] = agree_on_quantiles(self._shares, int(is_number.sum()))
        state = Boosting(forest=bare_forest(self._base(), self._task.depth), quantiles=quantiles)
        self._hand_over(state, 0)
        return state

    def _shares(self, grids: Matrix) -> tuple[Vector, Matrix]:
        replies = self._sites.ask(ValueShares(grids.astype(self.context.dimensions.dtype).ravel()))
        shares = np.array(replies.vectors(VALUE_SHARES), float)
        return self._sites.rows(replies), shares.reshape(len(shares), len(grids), -1)

    def _base(self) -> Vector:
        """Returns the scores of the model that ignores every column."""
        if not self.context.schema.classes:
            return np.zeros(1)  # the label is standardised
        names = self.run.collector.selection.select().names
        logs = np.log(self._sites.class_counts(names) + 0.5)
        return np.asarray(np.diff(logs) if len(logs) == 2 else logs - logs.mean())

    def _hand_over(self, state: Boosting, first: int) -> Replies:
        """Sends the trees from `first` on, and then all of them to each site that is behind."""
        patience = self._task.patience
        replies = self._sites.ask(AddTrees(pack(from_tree(state.forest, first)), first, patience))
        if first and (behind := list(compress(replies.names, np.ravel(replies.vectors(BEHIND))))):
            self._sites.tell(behind, AddTrees(pack(state.forest), 0, patience))
        return replies

    def _unchecked_classes(self) -> Iterator[str]:
        """Yields a warning if all the holders of some class could be liars."""
        names, classes = self.run.collector.selection.select().names, self.context.schema.classes
        if self.defense != "default" or not classes:
            return
        holds = self._sites.mixes.of(names) > 0
        is_narrow = holds.any(axis=0) & (holds.sum(axis=0) <= self.run.registry.remaining_byzantine)
        if is_narrow.any():
            holders = some_names(list(compress(names, np.any(holds[:, is_narrow], axis=1))))
            yield (
                f"What the model learns of {listing(list(compress(classes, is_narrow)))} rests on "
                f"the word of {holders}: no more than defense.max_byzantine sites hold each such "
                "class. If one is not a real class, list those in data.classes."
            )

    def _check_sizes(self) -> None:
        task, predictor = self._task, self.context.predictor
        if self.run.plan.rounds > predictor.most_rounds:
            raise InputError(
                f"These trees take at most {predictor.most_rounds:,} rounds. "
                "Lower rounds, or task.depth."
            )
        sizes = np.where(predictor.is_category, predictor.categories, task.bins) + 1
        bins = np.sort(sizes)[-columns_per_round(task, self.context) :].sum()
        if (
            size := STATISTICS * predictor.loss.outputs * 2 ** (task.depth - 1) * bins
        ) > MAX_REPLY_SIZE:
            raise InputError(
                f"A site's histograms could hold {size:,} numbers, and the limit is "
                f"{MAX_REPLY_SIZE:,}. Lower task.depth, task.bins or task.column_share."
            )
