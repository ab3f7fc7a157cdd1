"""The Agg of the papers: one vector from all the clients'."""

from collections import Counter, defaultdict
from functools import cache
from typing import get_args

import numpy as np

from robfed_common.aggregation import Combined, Pipeline
from robfed_common.aggregation.rules import CenteredClipping, TrimmedMean
from robfed_common.arrays import Arrays, Vector
from robfed_common.config.run import Plan
from robfed_common.messages import GRADIENTS, Part
from robfed_common.randomness import generator
from robfed_common.storage import nest, unnest
from robfed_server.defense.reference import Reference, newton_step
from robfed_server.defense.suspicion import watch
from robfed_server.defense.trust import Trust
from robfed_server.defense.weighting import client_weights
from robfed_server.ledger import Ledger
from robfed_server.replies import Replies

# The replies that are steps for the model, which is all that reference rows can pass judgement on.
_STEPS = (*GRADIENTS, "direction")


class Aggregator:
    def __init__(self, plan: Plan, ledger: Ledger, reference: Reference | None = None) -> None:
        self._settings, self._ledger, self._reference = plan.defense, ledger, reference
        self._max_byzantine = plan.budget(len(ledger.standings))
        self._seed = plan.seed if plan.defense.seed is None else plan.defense.seed
        self._pipeline = cache(plan.defense.pipeline)
        self._weights: dict[str, float] = {}
        self._previous: Arrays = {}
        self._trust: defaultdict[str, Trust] = defaultdict(Trust)
        self._influence: Counter[str] = Counter()
        self._watched = False

    @property
    def is_exact(self) -> bool:
        """Whether results are plain means, and so true gradients of one function."""
        pipeline = self._pipeline(self._ledger.budget)
        return pipeline.rule.kind == "mean" and not pipeline.before

    def __call__(
        self, replies: Replies, part: Part | None = None, scales: Vector | None = None
    ) -> Vector:
        """`scales`, none above 1, are those of the step to come. Lengths are judged in its units,
        or a liar could hide a large push in coordinates that take long steps.
        """
        part = part or replies.parts[0]
        if scales is not None and not self.is_exact:
            return self._combine(replies.scaled(part, scales), part, scales) / scales
        return self._combine(replies, part, 1.0)

    def _combine(self, replies: Replies, part: Part, scales: Vector | float) -> Vector:
        if replies.reference is not None and self._ledger.budget and part in _STEPS:
            combined = self._by_trust(replies, part, scales)
        elif self._is_outvoted(replies):
            return replies.own(part)
        else:
            combined = self._by_rule(replies, part)
        self._note(replies, part, combined)
        return combined.vector

    def for_adam(self, replies: Replies, part: Part) -> Vector:
        """Adam would blow a lie up to full size in any coordinate where the truth is near zero.

        So the default keeps each coordinate within the honest clients' range.
        """
        return self(replies, part) if self._settings.rule else self.figures(replies, part)

    def figures(self, replies: Replies, part: Part | None = None) -> Vector:
        """For a few numbers that steer the run: each lies within the honest clients' range."""
        # The mean heeds even the steepest site, so its step sizes must too.
        part, budget = part or replies.parts[0], 0 if self.is_exact else self._ledger.budget
        if self._is_outvoted(replies):
            return replies.own(part)
        pipeline, random = Pipeline(rule=TrimmedMean()), generator(self._seed)
        return pipeline.combine(replies.vectors(part), budget, random, self._weights_of(replies))[0]

    def rows_per_validation_row(self) -> float:
        """As the clients claim. A hostile majority could claim anything, so then it is 1."""
        claims = [s for s in self._ledger.standings.values() if s.rows and s.validation_rows]
        if not claims or 2 * self._max_byzantine >= len(self._ledger.standings):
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
        arrays = nest("previous", self._previous)
        for part, trust in self._trust.items():
            arrays |= nest(f"trust/{part}", trust.save())
        return arrays

    def restore(self, arrays: Arrays) -> None:
        self._previous = unnest("previous", arrays)
        for part in get_args(Part):
            if saved := unnest(f"trust/{part}", arrays):
                self._trust[part] = Trust(saved)

    def _by_rule(self, replies: Replies, part: Part) -> Combined:
        budget = self._ledger.budget
        pipeline = self._pipeline(budget)
        combined = pipeline.combine(
            replies.vectors(part),
            budget,
            generator(self._seed, replies.exchange, part) if pipeline.is_random else None,
            self._weights_of(replies),
            self._previous.get(part),
        )
        if isinstance(pipeline.rule, CenteredClipping):
            self._previous[part] = combined.vector
        return combined

    def _by_trust(self, replies: Replies, part: Part, scales: Vector | float) -> Combined:
        assert self._reference is not None
        yardstick = own = replies.own(part)
        if part in GRADIENTS:
            point = replies.request.point(part)
            yardstick = newton_step(self._reference, *point, own / scales) / scales
        vectors, weights = replies.vectors(part), self._weights_of(replies)
        return self._trust[part].combine(replies.names, vectors, weights, own, yardstick)

    def _is_outvoted(self, replies: Replies) -> bool:
        """Whether liars may be a majority, so that only the reference rows can be believed."""
        return replies.reference is not None and 2 * self._ledger.budget >= len(replies.names)

    def _weights_of(self, replies: Replies) -> Vector:
        if len(self._weights) != len(self._ledger.standings):
            standings = self._ledger.standings
            self._weights = client_weights(standings, self._settings, self._max_byzantine)
        weights = np.array([self._weights[name] for name in replies.by_client])
        if self.is_exact:
            return weights
        # No claim is believed above one that some honest client must reach.
        return weights.clip(max=np.sort(weights)[::-1][: self._ledger.budget + 1].min())

    def _note(self, replies: Replies, part: Part, combined: Combined) -> None:
        if combined.shares is not None:
            shares = combined.shares.clip(0).tolist()  # a trim can move away from a client
            self._influence.update(dict(zip(replies.names, shares, strict=True)))
        if not self._watched:
            standings = [self._ledger.standings[name] for name in replies.by_client]
            distrusted = [any(t.is_lost(n) for t in self._trust.values()) for n in replies.names]
            watch(standings, replies.vectors(part), distrusted, vote=not self._is_outvoted(replies))
            self._watched = True
