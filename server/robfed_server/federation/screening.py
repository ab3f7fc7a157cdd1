"""Stage 3: the one place where the form of a client's reply is checked."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

import numpy as np

from robfed_common.arrays import is_usable
from robfed_common.data.profile import Profile, check_profile
from robfed_common.errors import DivergedError, ProtocolError
from robfed_common.protocol.messages import Answer, Overflow, Refusal, Rejected
from robfed_common.protocol.operation import Part
from robfed_common.text import printable, some_names
from robfed_server.federation.replies import Parts
from robfed_server.federation.selection import Selection
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, QuorumLostError

T = TypeVar("T")


class Screening:
    """The stage that checks replies, and excludes the sender of a bad one.

    `short` counts the exchanges that some client missed. `obstacle` says why one is away.
    """

    def __init__(
        self, registry: ClientRegistry, selection: Selection, obstacle: Callable[[str], str | None]
    ) -> None:
        self.short = 0
        self._registry, self._selection, self._obstacle = registry, selection, obstacle

    def screen(
        self,
        arrived: Mapping[str, object],
        cohort: Cohort,
        exchange: int,
        check: Callable[[object], T | Rejected],
    ) -> dict[str, T]:
        valid: dict[str, T] = {}
        absent, refusals, overflowed = [], [], 0
        for name in cohort.names:
            reply, absence = arrived.get(name), None
            if reply is None:
                absence = f"did not answer exchange {exchange}"
                if obstacle := self._obstacle(name):
                    absence += f": {obstacle}"
                    refusals.append(f" {name} {absence}.")
            elif isinstance(reply, Overflow):
                absence, overflowed = f"overflowed in exchange {exchange}", overflowed + 1
            elif isinstance(reply, Refusal):
                key, reason = printable(reply.key, 30), printable(reply.reason, 200)
                self._registry.excuse(name, f"refuses, by `{key}` of its policy: {reason}")
                refusals.append(f" {name} refuses, by `{key}`: {reason}.")
            elif isinstance(checked := check(reply), Rejected):
                self._registry.exclude(name, f"{checked.reason} (exchange {exchange})")
            else:
                valid[name] = checked
            self._registry.set_absence(name, absence)
            absent += [name] if absence else []
        self.short += bool(absent)
        # Those just excluded lower both n and f, and so may lower the quorum.
        quorum = self._selection.quorum(cohort, len(valid) + len(absent))
        if len(valid) >= quorum:
            return valid
        if overflowed > self._selection.byzantine_left(cohort):  # so one of them is honest
            raise DivergedError("the clients' results are no longer finite")
        raise QuorumLostError(
            f"Lost the quorum: {len(valid)} clients answered exchange {exchange}, and "
            f"{quorum} are needed. Missing: {some_names(absent) or 'none; the rest are excluded'}."
            + "".join(refusals[:3])
        )

    def save(self) -> int:
        return self.short

    def restore(self, saved: int) -> None:
        self.short = saved


def screen_answer(reply: object, sizes: dict[Part, int], dtype: np.dtype) -> Parts | Rejected:
    if not isinstance(reply, Answer):
        return _out_of_turn(reply)
    if len(reply.vectors) != len(sizes):
        return Rejected(f"sent {len(reply.vectors)} vectors where {len(sizes)} were due")
    for (part, size), vector in zip(sizes.items(), reply.vectors, strict=True):
        name = part.name
        if vector.shape != (size,):
            return Rejected(f"sent a {name} of {vector.size:,} numbers where {size:,} were due")
        if vector.dtype != dtype:
            return Rejected(f"sent a {name} in {vector.dtype} where {dtype} was due")
        if not is_usable(vector):
            return Rejected(f"sent a {name} that is not finite")
        if part.non_negative and vector.min() < 0:
            return Rejected(f"sent a negative {name}")
        if part.is_count and (vector != vector.round()).any():
            return Rejected("sent counts that are not whole numbers")
    return dict(zip(sizes, reply.vectors, strict=True))


def screen_profiles(replies: object) -> dict[str, Profile] | Rejected:
    """Returns the profiles of a group's members, or the reason why they are rejected."""
    if not isinstance(replies, dict):
        return _out_of_turn(replies)
    profiles = {name: screen_profile(reply) for name, reply in replies.items()}
    for name, profile in profiles.items():
        if isinstance(profile, Rejected):
            return Rejected(f"has a member, {name}, that {profile.reason}")
    return cast(dict[str, Profile], profiles)


def screen_profile(reply: object) -> Profile | Rejected:
    if not isinstance(reply, Profile):
        return _out_of_turn(reply)
    try:
        check_profile(reply)
    except ProtocolError as error:
        return Rejected(f"described impossible data: {error}")
    return reply


def _out_of_turn(reply: object) -> Rejected:
    if isinstance(reply, Rejected):
        return reply
    return Rejected(f"sent a message of kind {type(reply).__name__} out of turn")
