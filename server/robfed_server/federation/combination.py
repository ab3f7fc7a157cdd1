"""Stage 5: one vector from all the clients'. This is the Agg of the papers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part
from robfed_server.defense.anomalies import AnomalyMonitor
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.diagnosis import Heterogeneity
from robfed_server.defense.feature_clipping import FeatureClipping
from robfed_server.federation.blocks import blocks, is_large
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry


class Combination:
    """The stage that combines replies.

    For the round's record, it notes whose replies counted and whose looked odd.
    """

    def __init__(
        self, registry: ClientRegistry, combiner: RuleCombiner, clipping: FeatureClipping | None
    ) -> None:
        self.combiner, self._registry, self._clipping = combiner, registry, clipping
        self.heterogeneity, self._monitor = Heterogeneity(registry), AnomalyMonitor(registry)
        self._influence: Counter[str] = Counter()
        self._is_monitored = False

    def combine(self, replies: Replies, part: Part, preconditioner: Vector | None) -> Vector:
        """Returns the aggregate of one part, block by block if the cohort is large."""
        combiner = self.combiner
        if not (is_large(replies) and combiner.suits_blocks(part)):
            vector = self._combine(replies, part, preconditioner)
        else:
            weights = dict(zip(replies.names, combiner.weights(replies).tolist(), strict=True))
            whole, vector = sum(weights.values()), np.zeros_like(replies.vectors(part)[0])
            for block in blocks(replies, combiner.random(replies, "blocks")):
                share = sum(map(weights.__getitem__, block.by_client)) / whole
                vector += share * self._combine(block, part, preconditioner, share)
        if not self._is_monitored:
            self._monitor.observe(replies, part, self.combiner)
            if not self.combiner.is_plain_mean:
                self.heterogeneity.observe(replies, part, vector)
            self._is_monitored = True
        return vector

    def _combine(
        self, replies: Replies, part: Part, preconditioner: Vector | None, share: float = 1.0
    ) -> Vector:
        if self._clipping and part.is_step and replies.max_byzantine:
            replies = self._clipping.clip(replies, part, replies.max_byzantine)
        vector, shares, _ = self.combiner.combine(replies, part, preconditioner)
        if shares is not None:  # a trim can move away from a client, which counts as no share
            shares = share * shares.clip(0)
            self._influence.update(dict(zip(replies.names, shares.tolist(), strict=True)))
        return vector

    def close_round(self) -> dict[str, float]:
        """Returns each client's share in this round's results, and starts a new round's count."""
        total = sum(self._influence.values()) or 1
        shares = {name: share / total for name, share in self._influence.items()}
        self._influence, self._is_monitored = Counter(), False
        return shares


@dataclass(frozen=True)
class Aggregates:
    """The result of an exchange, as an algorithm sees it.

    Each part is combined when it is asked for.
    """

    _combination: Combination
    _replies: Replies

    def of(self, part: Part | None = None, preconditioner: Vector | None = None) -> Vector:
        """Returns the aggregate of a part, by default the first.

        With the diagonal `preconditioner` of the step to come, replies are judged in its units.
        Otherwise a liar could hide a large push in the coordinates that take long steps.
        """
        part = part or self._replies.parts[0]
        if part.is_statistic:
            return self._combination.combiner.trimmed(self._replies, part)
        return self._combination.combine(self._replies, part, preconditioner)

    def coordinatewise(self, part: Part) -> Vector:
        """Returns an aggregate that is safe for Adam.

        Adam would magnify a lie in any coordinate where the truth is near zero.

        Unless the user named a rule, each coordinate stays within the honest clients' range.
        """
        combiner = self._combination.combiner
        return self.of(part) if combiner.is_named else combiner.trimmed(self._replies, part)

    def summed(self, total: Part, factors: Mapping[Part, float]) -> "Aggregates":
        """Returns aggregates of one part, `total`: each client's weighted sum of its own parts."""
        return Aggregates(self._combination, self._replies.summed(total, factors))
