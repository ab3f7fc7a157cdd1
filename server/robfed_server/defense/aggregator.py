"""The Agg of the papers: one vector from all the clients'."""

from collections import Counter

import numpy as np

from robfed_common.aggregation import Combined, Pipeline
from robfed_common.aggregation.rules import TrimmedMean
from robfed_common.arrays import Arrays, Vector
from robfed_common.config.run import Plan
from robfed_common.messages import Part
from robfed_common.randomness import generator
from robfed_common.storage import nest, unnest
from robfed_server.defense.suspicion import watch
from robfed_server.defense.weighting import client_weights
from robfed_server.ledger import Ledger
from robfed_server.replies import Replies


class Aggregator:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._settings, self._ledger = plan.defense, ledger
        self._max_byzantine = plan.budget(len(ledger.standings))
        self._seed = plan.seed if plan.defense.seed is None else plan.defense.seed
        self._weights: dict[str, float] = {}
        self._previous: Arrays = {}
        self._influence: Counter[str] = Counter()
        self._watched = False

    @property
    def is_exact(self) -> bool:
        """Whether results are plain means, and so true gradients of one function."""
        return self._settings.pipeline(self._ledger.budget).rule.kind == "mean"

    def __call__(self, replies: Replies, part: Part | None = None) -> Vector:
        part = part or replies.parts[0]
        budget = self._ledger.budget
        combined = self._settings.pipeline(budget).combine(
            replies.vectors(part),
            budget,
            generator(self._seed, replies.exchange, part),
            self._weights_of(replies),
            self._previous.get(part),
        )
        self._previous[part] = combined.vector
        self._note(replies, part, combined)
        return combined.vector

    def figures(self, replies: Replies) -> Vector:
        """For a few numbers that steer the run: each lies within the honest clients' range."""
        (part,), budget = replies.parts, self._ledger.budget
        if replies.reference is not None and 2 * budget >= len(replies.names):
            return replies.reference[part]
        pipeline, random = Pipeline(rule=TrimmedMean()), generator(self._seed)
        return pipeline.combine(replies.vectors(part), budget, random, self._weights_of(replies))[0]

    def rows_per_validation_row(self) -> float:
        """As the clients claim. A hostile majority could claim anything, so then it is 1."""
        claims = [s for s in self._ledger.standings.values() if s.rows and s.validation_rows]
        if 2 * self._max_byzantine >= len(claims):
            return 1.0
        train, validation = np.array([(s.rows, s.validation_rows) for s in claims], float).T
        ratio = (
            np.median(train / validation) if self._max_byzantine else train.sum() / validation.sum()
        )
        return float(ratio)

    def close_round(self) -> dict[str, float]:
        """Each client's share in this round's results."""
        total = sum(self._influence.values()) or 1
        shares = {name: share / total for name, share in self._influence.items()}
        self._influence, self._watched = Counter(), False
        return shares

    def save(self) -> Arrays:
        return nest("previous", self._previous)

    def restore(self, arrays: Arrays) -> None:
        self._previous = unnest("previous", arrays)

    def _weights_of(self, replies: Replies) -> Vector:
        if len(self._weights) != len(self._ledger.standings):
            standings = self._ledger.standings
            self._weights = client_weights(standings, self._settings, self._max_byzantine)
        return np.array([self._weights[name] for name in replies.by_client])

    def _note(self, replies: Replies, part: Part, combined: Combined) -> None:
        if combined.shares is not None:
            self._influence.update(dict(zip(replies.names, combined.shares.tolist(), strict=True)))
        if not self._watched:
            standings = [self._ledger.standings[name] for name in replies.by_client]
            watch(standings, replies.vectors(part), None)
            self._watched = True
