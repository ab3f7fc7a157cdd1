"""Secure sums, as a transport whose members are groups.

Every later stage sees one vector for each group.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from robfed_common.privacy.fixed_point import RING, Ring, from_ring
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.briefing import Briefing, KeyOffer
from robfed_common.protocol.messages import Answer, Call, Overflow, Refusal, Rejected
from robfed_common.protocol.pooled import PooledOperation
from robfed_common.tasks.operations import Describe
from robfed_server.transport.base import Cohort, Offers, Transport

MAX_OFFER_BYTES = 2048


class SecureSums:
    """A transport that adds up each group's masked replies.

    `weight` gives the sum of a group's members' weights, or None if it is not known.
    """

    def __init__(
        self,
        transport: Transport,
        groups: Mapping[str, Sequence[str]],
        weight: Callable[[str], int | None],
        dtype: str,
    ) -> None:
        self._transport, self._groups, self._weight, self._dtype = transport, groups, weight, dtype
        self._offers: dict[str, KeyOffer] = {}
        self._broken: dict[str, Refusal | Rejected] = {}
        self._present: Collection[str] | None = None
        self._whole: Collection[str] = ()

    def members(self) -> Collection[str]:
        """Returns the groups whose members are all present."""
        if (present := self._transport.members()) is not self._present:
            whole = (g for g, names in self._groups.items() if all(n in present for n in names))
            self._present, self._whole = present, dict.fromkeys(whole).keys()
        return self._whole

    def gather(self, names: Sequence[str], quorum: int) -> None:
        """Waits for the clients, and then collects their keys.

        A group with a member that is missing at this point sits the run out.
        """
        cohort = self._clients(Cohort(names, quorum, len(names)), self.members())
        self._transport.gather(cohort.names, sum(sorted(map(len, cohort.groups))[:quorum]))
        arrived = self._transport.exchange(Call(0, 0, OfferKey()), cohort, MAX_OFFER_BYTES)
        for group, members in self._groups.items():
            for name, offer in ((name, arrived[name]) for name in members if name in arrived):
                if isinstance(offer, KeyOffer) and offer.name == name:
                    self._offers[name] = offer
                else:
                    self._broken[group] = _blame(name, offer, "no key")

    def brief(self, briefing: Briefing, offers: Offers | None = None) -> None:
        """Briefs each member, with the keys of its own group only."""
        by_client: dict[str, tuple[KeyOffer, ...]] = {}
        for names in self._groups.values():
            keys = tuple(self._offers[name] for name in names if name in self._offers)
            by_client |= dict.fromkeys(names, keys)
        self._transport.brief(briefing, by_client)

    def exchange(self, call: Call, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        """Sends a call to the groups' members, and returns one reply for each group.

        An excluded group is still asked, so that its honest members keep learning their x.
        """
        members = self.members()
        asked = [g for g in cohort.names if g in members] if cohort.is_sample else members
        keyed = (g for g in asked if all(name in self._offers for name in self._groups[g]))
        clients = self._clients(cohort, [group for group in keyed if group not in self._broken])
        wide_bytes = reply_bytes * RING.itemsize // np.dtype(self._dtype).itemsize
        arrived = self._transport.exchange(call, clients, wide_bytes)
        replies: dict[str, object] = {}
        for group in cohort.names:
            own = {name: arrived[name] for name in self._groups[group] if name in arrived}
            replies[group] = self._broken.pop(group, None) or self._combine(call, group, own)
        return {group: reply for group, reply in replies.items() if reply is not None}

    def obstacle(self, name: str) -> str | None:
        said = ((member, self._transport.obstacle(member)) for member in self._groups[name])
        return next((f"as for {member}, {reason}" for member, reason in said if reason), None)

    def flush_client_state(self, exchange: int) -> None:
        self._transport.flush_client_state(exchange)

    def _clients(self, cohort: Cohort, groups: Collection[str]) -> Cohort:
        names = sorted(name for group in groups for name in self._groups[group])
        counts = set(cohort.names)
        counted = [self._groups[group] for group in groups if group in counts]
        return replace(cohort, names=names, groups=counted)

    def _combine(self, call: Call, group: str, replies: dict[str, object]) -> object:
        for name, reply in replies.items():
            if isinstance(reply, Refusal | Rejected):
                return _blame(name, reply, "")
        if len(replies) < len(self._groups[group]):
            return None  # nothing can be unmasked
        if isinstance(call.request, Describe | OfferKey | PooledOperation):
            return replies
        if any(isinstance(reply, Overflow) for reply in replies.values()):
            return Overflow()
        answers = []
        for name, reply in replies.items():
            if not isinstance(reply, Answer) or any(v.dtype != RING for v in reply.vectors):
                return _blame(name, reply, "an answer that is not masked")
            answers.append(reply.vectors)
        if len({tuple(map(len, vectors)) for vectors in answers}) > 1:
            return Rejected("has members whose answers differ in length")
        is_count = any(part.is_count for part in call.request.parts)
        if (weight := 1 if is_count else self._weight(group)) is None:
            return None
        parts = zip(*answers, strict=True)
        vectors = tuple(from_ring(terms, weight, self._dtype) for terms in parts)
        losses = [cast(Ring, cast(Answer, reply).losses) for reply in replies.values()]
        if {(each.dtype, len(each)) for each in losses} != {(RING, len(losses[0]))}:
            return Answer(vectors)  # the masks on them do not cancel
        return Answer(vectors, from_ring(losses, weight, self._dtype))


def _blame(name: str, reply: object, fault: str) -> Refusal | Rejected:
    if isinstance(reply, Refusal):
        return replace(reply, reason=f"{name} says that {reply.reason}")
    return Rejected(f"has a member, {name}, that {getattr(reply, 'reason', f'sent {fault}')}")
