"""The conduct of a hostile client."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from robfed_client.attacks.catalogue import ATTACKS, Target, View
from robfed_client.attacks.knowledge import Knowledge, Replay
from robfed_client.shard import Shard
from robfed_common.arrays import Arrays, Vector
from robfed_common.config.clients import Byzantine
from robfed_common.data.profile import Profile
from robfed_common.errors import StagedCrashError
from robfed_common.messages import NON_NEGATIVE, Answer, Call, Describe, Overflow, Smoothness
from robfed_common.terms import Terms

DEFAULT_SLOWNESS = 0.5


class Attacker:
    def __init__(
        self, settings: Byzantine, known: Mapping[str, Shard], target: Target, seed: int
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

    def prepare(self, terms: Terms) -> Arrays:
        self._knowledge = Knowledge(self._known, terms)
        return {}

    def answer(self, call: Call, state: Arrays) -> tuple[Answer | Overflow, Arrays]:
        if self._settings.attack == "crash" and self._is_awake(call):
            raise StagedCrashError("Crashing, as configured.")
        dimensions = self._knowledge.terms.dimensions
        if isinstance(call.request, Smoothness):
            state = state | {"scales": call.request.scales}
        replay = Replay(self._knowledge, call.request, state)
        parts = call.request.reply_sizes(dimensions)
        if not parts:
            getattr(replay, self._attack.cover)  # nothing to send, but a private x may move
        vectors, seed = [], (self._seed, call.exchange)
        with np.errstate(all="ignore"):
            for at, part in enumerate(parts):
                view = View(replay, at, part, self._settings, self._target, seed)
                strikes = self._is_awake(call) and part in (self._settings.only or parts)
                vector = self._attack.forge(view) if strikes else self._cover(view)
                if part in NON_NEGATIVE:
                    vector = np.maximum(vector, 0)  # as far as it can go and not be caught at once
                if part == "tally":
                    vector = vector.round()
                vectors.append(vector.astype(dimensions.dtype, copy=False))
        return Answer(tuple(vectors)), replay.state

    def delay(self, call: Call) -> float:
        if not self._is_awake(call):
            return 0.0
        slowness = DEFAULT_SLOWNESS if self._settings.scale is None else self._settings.scale
        return {"silent": math.inf, "slow": slowness}.get(self._settings.attack, 0.0)

    def _is_awake(self, call: Call) -> bool:
        after = self._attack.after if self._settings.after is None else self._settings.after
        return call.exchange > after and not isinstance(call.request, Describe)

    def _cover(self, view: View) -> Vector:
        return view.pooled if self._attack.cover == "pooled" else view.honest.mean(axis=0)
