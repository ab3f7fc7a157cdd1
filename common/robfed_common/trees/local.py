"""A site's rows, as boosting works on them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from robfed_common.arrays import Arrays, Indices, Matrix
from robfed_common.data.shard import Shard
from robfed_common.randomness import generator
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.trees.forest import Flags, Scores, tree_count
from robfed_common.trees.growth import Growth
from robfed_common.trees.predictor import TreePredictor


@dataclass(frozen=True)
class TreeContext(RunContext):
    """The context of a run of trees. One training row in `stopping_period` says when to stop."""

    predictor: TreePredictor
    stopping_period: int | None


@dataclass(frozen=True)
class LocalTrees(LocalTask):
    """A holder's rows. Its private state is the forest so far."""

    context: TreeContext
    # Which rows are one person's, where data.group says so.
    groups: Indices | None = None

    @classmethod
    def of(cls, shard: Shard, context: RunContext, slots: Indices | None = None) -> Self:
        groups = shard.train.groups
        return replace(super().of(shard, context), groups=None if groups is None else groups.codes)

    @cached_property
    def least_rows(self) -> int:
        """The fewest rows that are sure to be those of `min_count` people."""
        if self.groups is None:
            return self.min_count
        sizes = np.append(np.bincount(self.groups[self.groups >= 0]), np.ones(self.min_count, int))
        return int(np.sort(sizes)[::-1][: self.min_count - 1].sum()) + 1

    @cached_property
    def is_stopping(self) -> Flags:
        """Marks the stopping rows: those that grow no tree, and judge when to stop.

        They are spread evenly over the labels, and a person's rows all go one way.
        """
        period, labels = self.context.stopping_period, self.train.labels
        if period is None:
            return np.zeros(len(labels), bool)
        persons = np.arange(len(labels))
        if self.groups is not None:
            persons = np.where(self.groups < 0, -1 - persons, self.groups)
        _, firsts, persons = np.unique(persons, return_index=True, return_inverse=True)
        draws = generator(self.context.seed, "stopping rows").random(len(firsts))
        chosen = np.lexsort((draws, labels[firsts])).argsort() % period == period // 2
        return cast(Flags, chosen[persons] & (chosen.sum() >= self.min_count))

    @cached_property
    def workspace(self) -> "Workspace":
        return Workspace(self)


class Workspace:
    """What follows from a holder's rows and its state, kept so as not to compute it again.

    `losses` has the mean loss of the stopping rows at the start, and after each round.
    """

    losses: list[float]

    def __init__(self, local: LocalTrees) -> None:
        self._local, self._predictor = local, local.context.predictor
        self.table = self._predictor.table(local.train.features)
        self._stopping = np.flatnonzero(local.is_stopping)
        self._secret = int.from_bytes(hashlib.sha256(self.table.cells.data).digest())
        self._state: Arrays = {}
        self._growth: Growth | None = None

    def at(self, state: Arrays) -> Self:
        """Brings the scores up to this state."""
        known = self._state
        if known and all(known[name] is array for name, array in state.items()):
            return self
        if not (known and self._scores.leads_to(state)):
            self.losses = []
            self._note(Scores.at_start(self.table, state))
        while tree_count(self._scores.model) < tree_count(state):
            self._note(self._scores.advanced(state))
        self._state, self._growth = state, None
        return self

    @property
    def growth(self) -> Growth:
        """The next round's trees."""
        if self._growth is None:
            secret = self._secret + tree_count(self._state)
            self._growth = Growth(self.table, self._statistics(), self._local.least_rows, secret)
        return self._growth

    def _statistics(self) -> Matrix:
        scores = self._scores.values
        gradients, hessians = self._predictor.loss.derivatives(scores, self._local.train.labels)
        statistics = np.stack([gradients, hessians, np.ones_like(scores)], axis=-1)
        statistics[:, self._stopping] = 0
        return statistics.reshape(scores.size, -1)

    def _note(self, scores: Scores) -> None:
        rows = self._stopping
        losses = self._predictor.loss.values(scores.values[:, rows], self._local.train.labels[rows])
        self._scores: Scores = scores
        self.losses.append(float(losses.sum()) / max(len(rows), 1))
