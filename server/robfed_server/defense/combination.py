"""Combines replies, and notes whose counted and whose looked odd."""

from collections import Counter

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part
from robfed_common.training.preconditioner import Preconditioner
from robfed_server.defense.anomalies import AnomalyMonitor
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.diagnosis import Heterogeneity
from robfed_server.federation.blocks import blocks, is_large
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry


class Combination:
    """The stage that combines replies, and keeps the round's record of them."""

    def __init__(self, registry: ClientRegistry, combiner: RuleCombiner) -> None:
        self.combiner, self._registry = combiner, registry
        self.heterogeneity, self._monitor = Heterogeneity(registry), AnomalyMonitor(registry)
        self._influence: Counter[str] = Counter()
        self._is_monitored = False

    def combine(
        self, replies: Replies, part: Part, preconditioner: Preconditioner | None
    ) -> Vector:
        """Returns the aggregate of one part, block by block if the cohort is large."""
        combiner = self.combiner
        if not (is_large(replies) and combiner.suits_blocks(replies, part)):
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
        self,
        replies: Replies,
        part: Part,
        preconditioner: Preconditioner | None,
        share: float = 1.0,
    ) -> Vector:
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
