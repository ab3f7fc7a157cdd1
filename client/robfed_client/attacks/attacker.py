"""The behaviour of a hostile client."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from robfed_client.attacks.catalogue import ATTACKS, checked_options
from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.curvature import foreseen_preconditioner
from robfed_client.attacks.disguise import Disguise
from robfed_client.attacks.evasion import EVASIONS, lead_downhill
from robfed_client.attacks.knowledge import HonestReplies, Knowledge
from robfed_client.attacks.settings import AttackTarget, Byzantine
from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.errors import SimulatedCrashError
from robfed_common.files.storage import unnest
from robfed_common.protocol.messages import Answer, Call
from robfed_common.settings.features import Asset
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.operations import Describe
from robfed_common.training.operations.by_class import ClassGradients
from robfed_common.training.operations.moments import SecondMoments
from robfed_common.training.preconditioner import NO_AXES

INVENTED_CLASS = "invented"


class Attacker:
    """A hostile client, which crafts its replies from the honest rows that it knows."""

    def __init__(
        self, settings: Byzantine, known: Mapping[str, Shard], target: AttackTarget, seed: int
    ) -> None:
        self._settings, self._known, self._target, self._seed = settings, known, target, seed
        self._attack, self._options = ATTACKS[settings.attack], checked_options(settings)

    def describe(self) -> Profile:
        """Returns a named site's profile, or an average one, scaled to any `claimed_rows`."""
        shard = self._own_shard
        if self._settings.claimed_rows and Asset.TREES in self._attack.needs:
            # Sums are held against the profile's mix, so a sample's chance would give them away.
            shard = Shard.pool(list(self._known.values()))
        profile = self._attack.profile(shard.describe())
        if self._settings.invents_class and profile.classes:
            classes, counts = (*profile.classes, INVENTED_CLASS), [0] * len(profile.classes)
            profile = replace(profile, classes=classes, class_counts=(*counts, profile.rows))
        rows = self._settings.claimed_rows
        if rows is None:
            return profile
        counts = [count * rows // profile.rows for count in profile.class_counts]
        if counts:
            counts[0] += rows - sum(counts)
        profile = replace(profile, target=tuple(replace(t, present=rows) for t in profile.target))
        columns = (replace(c, present=c.present * rows // profile.rows) for c in profile.columns)
        return replace(profile, rows=rows, class_counts=tuple(counts), columns=tuple(columns))

    @cached_property
    def _own_shard(self) -> Shard:
        pooled = Shard.pool(list(self._known.values()))
        return pooled.split(1 if self._settings.site else len(self._known))[0]

    @property
    def rows(self) -> int:
        return self._settings.claimed_rows or len(self._own_shard.train)

    def holdings(self) -> Iterator[object]:
        """Yields the rows of its profile, from which a study's counts are answered truly."""
        yield self._own_shard
        if knowledge := getattr(self, "_knowledge", None):
            yield knowledge.task.local.of(self._own_shard, knowledge.context)

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        self._knowledge = Knowledge(self._known, task, context)
        return {}

    def answer(self, call: Call, state: Arrays) -> tuple[list[Answer], Arrays]:
        if self._attack.crashes and self._is_active(call):
            raise SimulatedCrashError("Crashing, as configured.")
        if (scales := getattr(call.request, "scales", None)) is not None:
            state = state | {"scales": scales, "axes": NO_AXES}  # the coordinator's preconditioner
        disguise = None
        if isinstance(call.request, ClassGradients):  # attacks craft whole gradients
            settings = self._settings
            if not self._strikes(call, "gradient"):
                settings = settings.model_copy(update={"claimed_class": None})
            disguise = Disguise(HonestReplies(self._knowledge, call, {}), settings)
            call = replace(call, request=call.request.whole)
        replies = HonestReplies(self._knowledge, call, state)
        parts = call.request.reply_sizes(self._knowledge.context.dimensions)
        if not parts:
            getattr(replies, self._attack.benign)  # nothing is sent, but a private x may move
        shared = self._settings, self._options, self._target, self._seed, disguise
        with np.errstate(all="ignore"):
            crafted = [
                self._craft(AttackContext(replies, call, place, part, *shared))
                for place, part in enumerate(parts)
            ]
            # A gradient of the wrong length stays as it is, which is wrong here too.
            if disguise and crafted[0].shape[1] == len(disguise.centres[0]):
                terms, mixes = disguise.split(crafted[0])
                crafted = [terms.reshape(len(terms), -1), mixes]
            elif disguise:
                crafted.append(disguise.replies.pooled[1][None])
        if isinstance(call.request, SecondMoments):
            sizes = self._settings.count, self._target.max_byzantine
            replies.state = replies.state | foreseen_preconditioner(replies, crafted, *sizes)
        if call.request.moves_outer and unnest("audit/lower", replies.state):
            # The audit restarts when x moves, so its evasion must restart too.
            kept = replies.state.items()
            replies.state = {key: each for key, each in kept if not key.startswith("audit/lower")}
        places = range(max(map(len, crafted), default=1))
        answers = [Answer(tuple(rows[at % len(rows)] for rows in crafted)) for at in places]
        return answers, replies.state

    def _craft(self, context: AttackContext) -> Matrix:
        """Returns one part of the reply: one row shared by all attackers, or one row each."""
        part, evade = context.part, self._settings.evade
        strikes = self._strikes(context.call, part.name)
        rows = np.atleast_2d(self._attack.craft(context) if strikes else self._benign(context))
        if np.shape(context.shift) == rows.shape[1:]:
            rows = rows + context.shift
        if evade and part.gradient_at:
            rows = np.resize(rows, (self._settings.count, rows.shape[1]))
            for name, evasion in EVASIONS.items():
                if name in evade and (strikes or name == "audit"):
                    rows = evasion(context, rows)
        if "audit" in evade:
            rows = lead_downhill(context, rows)
        if part.non_negative:
            rows = np.maximum(rows, 0)  # a negative value would be rejected at once
        rows = rows.round() if part.is_count else rows
        return rows.astype(self._knowledge.context.dimensions.dtype, copy=False)

    def delay(self, call: Call) -> float:
        return self._attack.delay(self._settings.scale) if self._is_active(call) else 0.0

    def _strikes(self, call: Call, part: str) -> bool:
        return self._is_active(call) and part in (self._settings.only or [part])

    def _is_active(self, call: Call) -> bool:
        after = self._attack.after if self._settings.after is None else self._settings.after
        return call.exchange > after and not isinstance(call.request, Describe)

    def _benign(self, context: AttackContext) -> Vector | Matrix:
        if "clipping" in self._settings.evade and context.part.gradient_at:
            # Until the attack starts, copies of the longest replies keep the clipping radius wide.
            lengths = np.linalg.norm(context.honest * context.preconditioner, axis=1)
            longest = lengths.argsort()[::-1][: min(self._settings.count, 3)]
            return np.asarray(context.honest[longest])
        return context.pooled if self._attack.benign == "pooled" else context.honest.mean(axis=0)
