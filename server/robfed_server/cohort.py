"""Ask everyone, and get the checked replies. This is all that an algorithm knows of clients."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol, TypeVar

from robfed_common.arrays import is_usable
from robfed_common.bfloat16 import narrowed, widened
from robfed_common.config.run import Plan
from robfed_common.data.profile import Profile
from robfed_common.errors import DivergedError, RunError
from robfed_common.messages import Briefing, Call, Describe, Overflow, Rejected, Request
from robfed_common.terms import Terms
from robfed_server.border import admit_answer, admit_profile
from robfed_server.defense.audit import Audit
from robfed_server.defense.reference import Reference
from robfed_server.ledger import Ledger
from robfed_server.replies import Replies

T = TypeVar("T")


@dataclass(frozen=True)
class Summons:
    """Whom to ask, how many must answer, and how many slow ones may be left behind."""

    names: Sequence[str]
    quorum: int
    spare: int
    reply_bytes: int


class Transport(Protocol):
    def members(self) -> Collection[str]: ...

    def gather(self, names: Sequence[str], quorum: int) -> None:
        """Waits until the run can start."""

    def brief(self, briefing: Briefing) -> None: ...

    def exchange(self, call: Call, summons: Summons) -> Mapping[str, object]:
        """What arrived in time, unchecked, by sender."""

    def secure(self, exchange: int) -> None:
        """Returns once the clients' private state after `exchange` would outlast them."""


class QuorumLostError(RunError):
    pass


class Cohort:
    def __init__(
        self, transport: Transport, ledger: Ledger, plan: Plan, *, has_reference: bool
    ) -> None:
        self.exchanges = self.short_exchanges = self.durable = 0
        self._transport, self._ledger, self._plan = transport, ledger, plan
        self._needed = cache(partial(plan.defense.clients_needed, has_reference=has_reference))

    def gather(self) -> None:
        summons = self._summons(0)
        self._transport.gather(summons.names, summons.quorum)

    def describe(self) -> dict[str, Profile]:
        return self._exchange(Describe(), admit_profile, 0)

    def brief(self, terms: Terms, audit: Audit | None, reference: Reference | None) -> None:
        self._terms, self._audit, self._reference = terms, audit, reference
        self._transport.brief(terms.briefing)

    def ask(self, request: Request) -> Replies:
        sizes, dtype = request.reply_sizes(self._terms.dimensions), self._terms.dimensions.dtype
        is_narrow = self._plan.network.bfloat16
        answers = self._exchange(
            narrowed(request) if is_narrow else request,
            lambda reply: admit_answer(widened(reply, dtype) if is_narrow else reply, sizes, dtype),
            sum(sizes.values()) * dtype.itemsize,
        )
        own = None
        if self._reference is not None and sizes:
            own = dict(zip(sizes, self._reference(request), strict=True))
            if not all(map(is_usable, own.values())):
                raise DivergedError("the model overflows on the reference rows")
        replies = Replies(request, self.exchanges, answers, own)
        if self._audit is None:
            return replies
        liars = self._audit.examine(replies)
        for name, proof in liars.items():
            self._ledger.exclude(name, proof.reason, proof.figures)
        if len(liars) == len(answers):
            raise QuorumLostError("Every client that answered failed the convexity audit.")
        return replies.without(liars)

    def _exchange(
        self, request: Request, admit: Callable[[object], T | Rejected], reply_bytes: int
    ) -> dict[str, T]:
        summons = self._summons(reply_bytes)
        self.exchanges += 1
        arrived = self._transport.exchange(Call(self.exchanges, self.durable, request), summons)
        admitted: dict[str, T] = {}
        absent, overflowed = [], 0
        for name in summons.names:
            reply, absence = arrived.get(name), None
            if reply is None:
                absence = f"did not answer exchange {self.exchanges}"
            elif isinstance(reply, Overflow):
                absence, overflowed = f"overflowed in exchange {self.exchanges}", overflowed + 1
            elif isinstance(checked := admit(reply), Rejected):
                self._ledger.exclude(name, f"{checked.reason} (exchange {self.exchanges})")
            else:
                admitted[name] = checked
            self._ledger.mark(name, absence)
            absent += [name] if absence else []
        self.short_exchanges += bool(absent)
        quorum = self._quorum(len(admitted) + len(absent))
        if len(admitted) >= quorum:
            return admitted
        if overflowed > self._ledger.budget:  # so at least one of them is honest
            raise DivergedError("the clients' results are no longer finite")
        raise QuorumLostError(
            f"Lost the quorum: {len(admitted)} clients answered exchange {self.exchanges}, and "
            f"{quorum} are needed. Missing: {', '.join(absent) or 'none; the rest are excluded'}."
        )

    def _summons(self, reply_bytes: int) -> Summons:
        names = self._ledger.heard(self._transport.members())
        return Summons(names, self._quorum(len(names)), self._ledger.budget, reply_bytes)

    def _quorum(self, heard: int) -> int:
        """A missing client may be honest, so those who answer must withstand the whole budget."""
        needed = self._needed(self._ledger.budget)
        return max(needed, min(self._plan.network.quorum or heard // 2 + 1, heard))
