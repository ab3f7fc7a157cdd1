"""How a hostile client behaves."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from robfed_client.attacks.catalogue import ATTACKS, AttackContext
from robfed_client.attacks.knowledge import HonestReplies, Knowledge
from robfed_common.arrays import Arrays, Vector
from robfed_common.config.clients import AttackTarget, Byzantine
from robfed_common.context import RunContext
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.errors import SimulatedCrashError
from robfed_common.messages import Answer, Call, Overflow
from robfed_common.operations.curvature import Smoothness
from robfed_common.operations.lifecycle import Describe


class Attacker:
    def __init__(
        self, settings: Byzantine, known: Mapping[str, Shard], target: AttackTarget, seed: int
    ) -> None:
        self._settings, self._known, self._target, self._seed = settings, known, target, seed
        self._attack = ATTACKS[settings.attack]

    def describe(self) -> Profile:
        """Passes for an average site, unless it is told to claim another size."""
        profile = Shard.pool(list(self._known.values())).split(len(self._known))[0].describe()
        rows = self._settings.claimed_rows
        if rows is None:
            return profile
        counts = [count * rows // profile.rows for count in profile.class_counts]
        counts[0] += rows - sum(counts)
        columns = (replace(c, present=c.present * rows // profile.rows) for c in profile.columns)
        return replace(profile, rows=rows, class_counts=tuple(counts), columns=tuple(columns))

    def prepare(self, context: RunContext) -> Arrays:
        self._knowledge = Knowledge(self._known, context)
        return {}

    def answer(self, call: Call, state: Arrays) -> tuple[Answer | Overflow, Arrays]:
        if self._attack.crashes and self._is_active(call):
            raise SimulatedCrashError("Crashing, as configured.")
        dimensions = self._knowledge.context.dimensions
        if isinstance(call.request, Smoothness):
            state = state | {"scales": call.request.scales}
        replies = HonestReplies(self._knowledge, call.request, state)
        parts = call.request.reply_sizes(dimensions)
        if not parts:
            getattr(replies, self._attack.benign)  # nothing to send, but a private x may move
        vectors, seed = [], (self._seed, call.exchange)
        with np.errstate(all="ignore"):
            for at, part in enumerate(parts):
                context = AttackContext(replies, at, part, self._settings, self._target, seed)
                only = self._settings.only
                strikes = self._is_active(call) and (not only or part.name in only)
                vector = self._attack.craft(context) if strikes else self._benign(context)
                if part.non_negative:
                    vector = np.maximum(vector, 0)  # as far as it can go and not be caught at once
                if part.is_count:
                    vector = vector.round()
                vectors.append(vector.astype(dimensions.dtype, copy=False))
        return Answer(tuple(vectors)), replies.state

    def delay(self, call: Call) -> float:
        return self._attack.delay(self._settings.scale) if self._is_active(call) else 0.0

    def _is_active(self, call: Call) -> bool:
        after = self._attack.after if self._settings.after is None else self._settings.after
        return call.exchange > after and not isinstance(call.request, Describe)

    def _benign(self, context: AttackContext) -> Vector:
        return context.pooled if self._attack.benign == "pooled" else context.honest.mean(axis=0)
