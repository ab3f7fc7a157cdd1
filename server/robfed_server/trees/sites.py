"""The sites as a tree's grower sees them: it sends a request, and gets totals."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.protocol.operation import Operation
from robfed_common.randomness import generator
from robfed_common.trees.local import TreeContext
from robfed_common.trees.operations import LOSS_CHANGE
from robfed_common.trees.settings import TreeSettings
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.replies import Replies
from robfed_server.run.resources import Resources
from robfed_server.transport.base import Cohort
from robfed_server.trees.design import Design
from robfed_server.trees.jury import Jury
from robfed_server.trees.mixes import LabelMixes
from robfed_server.trees.reputation import Reputation, Subject


class TreeSites:
    """Asks the sites, and adds up their sums: plainly, by a named rule, or by the default."""

    def __init__(self, run: Resources, context: TreeContext) -> None:
        self._run, self._context, self._defense = run, context, run.plan.defense
        self._task = cast(TreeSettings, run.plan.task)
        self.mixes, self.reputation = LabelMixes(context.schema), Reputation()
        self._weights = ClientWeights(run.registry, self._defense)
        self._jury = cache(self._seat)
        self._influence: Counter[str] = Counter()

    def __str__(self) -> str:
        hostile = self._run.registry.max_byzantine
        is_default = self._defense.rule is None and hostile
        return "default" if is_default else str(self._defense.pipeline(hostile))

    def learn_mixes(self) -> None:
        """Asks for the profiles again, which tells nothing new, and notes the labels in them."""
        profiles: dict[str, list[Profile]] = {}
        for name, profile in self._run.collector.profiles().items():
            profiles.setdefault(self._run.registry.record_name(name), []).append(profile)
        self.mixes.learn(profiles)

    def ask(self, request: Operation) -> Replies:
        return self._run.collector.collect(request, self._context.dimensions)

    def tell(self, names: Sequence[str], request: Operation) -> None:
        """Sends a request to these sites alone. All of them may be liars, so none need answer."""
        cohort = Cohort(names, quorum=0, max_stragglers=0, is_sample=True)
        self._run.collector.exchanges.ask(request, cohort, self._context.dimensions)

    def rows(self, replies: Replies) -> Vector:
        """Returns the rows that each site counts for, capped unless the rule is the plain mean."""
        is_plain = self._defense.pipeline(replies.max_byzantine).is_plain_mean
        return self._rows(replies.names, 0 if is_plain else replies.max_byzantine)

    def class_counts(self, names: Sequence[str]) -> Vector:
        """Returns the rows of each class that these sites are believed to hold together."""
        hostile = min(self._run.registry.remaining_byzantine, (len(names) - 1) // 2)
        rows = self._jury(tuple(names), hostile).design.rows if hostile else self._rows(names, 0)
        return np.asarray(rows @ self.mixes.of(names))

    def total(self, replies: Replies, means: Matrix, outputs: Indices, subject: Subject) -> Matrix:
        """Adds up (nodes, statistics, sites, entries) sums per row. `outputs` has each node's."""
        names = replies.names
        if self._defense.rule is None and (hostile := _hostile(replies)):
            jury = self._jury(tuple(names), hostile)
            totals, shares = jury.combine(means, outputs, subject, self.reputation)
        elif self._defense.rule is None:
            rows = self._rows(names, 0)
            totals, shares = rows @ means, rows / rows.sum()
        else:
            return self._by_rule(replies, np.moveaxis(means, -2, 0))
        self._influence.update(dict(zip(names, shares.tolist(), strict=True)))
        return totals

    def loss_change(self, replies: Replies) -> float:
        """Adds up how far the loss has moved on the sites' stopping rows."""
        changes = np.array(replies.vectors(LOSS_CHANGE), float)
        if self._defense.rule is None and (hostile := _hostile(replies)):
            jury = self._jury(tuple(replies.names), hostile)
            return jury.combine_losses(changes.ravel(), self.reputation)
        return float(self.total(replies, changes, np.zeros(1, int), "leaves").item())

    def close_round(self) -> dict[str, float]:
        """Returns each site's share in this round's totals, and starts a new round's count."""
        influence, self._influence = self._influence, Counter()
        whole = sum(influence.values()) or 1
        return {name: share / whole for name, share in influence.items()}

    def _by_rule(self, replies: Replies, means: Matrix) -> Matrix:
        plan, rows, hostile = self._run.plan, self.rows(replies), replies.max_byzantine
        seed = plan.seed if self._defense.seed is None else self._defense.seed
        # Each exchange is about other nodes, so no rule carries a state from one to the next.
        vectors, random = list(means.reshape(len(rows), -1)), generator(seed, replies.exchange)
        mean, shares, _ = self._defense.pipeline(hostile).combine(
            vectors, hostile, random, rows, None, replies.names
        )
        if shares is not None:
            self._influence.update(dict(zip(replies.names, shares.clip(0).tolist(), strict=True)))
        return np.asarray(rows.sum() * mean.reshape(means.shape[1:]))

    def _rows(self, names: Sequence[str], max_byzantine: int) -> Vector:
        weights = self._weights.of(names, max_byzantine)
        if self._defense.weighting in (None, "size"):
            return weights
        return np.asarray(weights / weights.mean() * self._run.registry.typical_rows())

    def _seat(self, names: tuple[str, ...], max_byzantine: int) -> Jury:
        rows, mixes = self._rows(names, 0), self.mixes.of(names)
        of = Design.of_classes if self._context.schema.classes else Design.of_means
        return Jury(names, of(rows, mixes, max_byzantine), max_byzantine, self._task.min_leaf_rows)


def _hostile(replies: Replies) -> int:
    """Returns f. Past the breakdown point, which the user must allow, it is held below a half."""
    return min(replies.max_byzantine, (len(replies.names) - 1) // 2)
