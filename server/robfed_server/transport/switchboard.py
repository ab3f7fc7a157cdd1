"""When an exchange closes, and whom it waits for. Runs on one event loop, and does no I/O."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from robfed_common.config.operation import Network
from robfed_common.messages import Overflow, Rejected
from robfed_server.cohort import Summons
from robfed_server.ledger import Report

# A client whose streams keep breaking on one request is not sent it for ever.
MAX_ATTEMPTS = 5
MAX_BENCH = 1024  # exchanges


@dataclass(eq=False)
class Exchange:
    """Everyone in `asked` is sent the frame. Only those in `awaited` can hold the exchange up."""

    frame: bytes
    reply_limit: int
    asked: frozenset[str]
    awaited: set[str]
    replies: dict[str, object] = field(default_factory=dict)
    attempts: Counter[str] = field(default_factory=Counter)

    def is_due_from(self, name: str) -> bool:
        is_open = name in self.asked and name not in self.replies
        return is_open and self.attempts[name] < MAX_ATTEMPTS


@dataclass(eq=False)
class Line:
    """One live stream. `hang_up` ends its handler."""

    name: str
    credential: str
    hang_up: Callable[[], object]
    ring: asyncio.Event = field(default_factory=asyncio.Event)


class Switchboard:
    def __init__(self, network: Network, report: Report) -> None:
        self.lines: dict[str, Line] = {}
        self.exchange: Exchange | None = None
        self.briefing: bytes | None = None
        self.farewell: bytes | None = None
        self._network, self._report = network, report
        self._away: set[str] = set()  # missed a deadline, and not heard from since
        self._gone: set[str] = set()  # known never to return
        self._misses: Counter[str] = Counter()
        self._benched_until: Counter[str] = Counter()
        self._failure: Exception | None = None
        self._condition: Callable[[], bool] = lambda: False
        self._satisfied = asyncio.Event()

    def connect(self, line: Line) -> bool:
        """One stream to a name. Only one that has missed a deadline gives way to a new one."""
        if old := self.lines.get(line.name):
            if line.name not in self._away:
                return False
            old.hang_up()
        self.lines[line.name] = line
        self._away.discard(line.name)
        self._gone.discard(line.name)  # revoked, and then added again
        self._check()
        return True

    def disconnect(self, line: Line) -> None:
        """The client is still awaited: if it is back within the deadline, nothing is lost."""
        if self.lines.get(line.name) is line:
            del self.lines[line.name]
            if self.exchange and self.exchange.attempts[line.name] >= MAX_ATTEMPTS:
                self.exchange.awaited.discard(line.name)
        self._check()

    def deliver(self, name: str, reply: object) -> None:
        assert self.exchange is not None
        self.exchange.replies[name] = reply
        self.exchange.awaited.discard(name)
        self._away.discard(name)
        self._misses[name] = self._benched_until[name] = 0
        self._check()

    def note_late_reply(self, name: str) -> None:
        self._away.discard(name)

    def give_up_on(self, name: str) -> None:
        self._gone.add(name)
        if self.exchange:
            self.exchange.awaited.discard(name)
        self._check()

    def fail(self, failure: Exception) -> None:
        self._failure = failure
        self._satisfied.set()

    async def gather(self, names: Sequence[str], quorum: int) -> list[str]:
        """Waits for everyone, then for a quorum. Returns those who have not come."""

        def absent() -> list[str]:
            return [name for name in names if name not in self.lines]

        def is_complete() -> bool:
            return self._gone.issuperset(absent())

        await self._until(is_complete, self._network.join_wait)
        await self._until_quorum(
            lambda: is_complete() or len(names) - len(absent()) >= quorum, quorum, absent()
        )
        self._away.update(absent())
        return absent()

    async def hold(
        self, number: int, frame: bytes, reply_limit: int, summons: Summons
    ) -> dict[str, object]:
        network, names = self._network, frozenset(summons.names)
        expected = {n for n in names - self._away - self._gone if self._benched_until[n] < number}
        self.exchange = exchange = Exchange(frame, reply_limit, names, set(expected))
        replies, awaited = exchange.replies, exchange.awaited
        self._ring_all()

        def is_settled() -> bool:
            """Whether there is a quorum, or waiting cannot bring one."""
            void = [reply for reply in replies.values() if isinstance(reply, Overflow | Rejected)]
            return (
                len(replies) - len(void) >= summons.quorum
                or len(void) > summons.spare
                or self._gone >= names - replies.keys()
            )

        try:
            patience = network.deadline
            if cutoff := network.straggler_cutoff:
                enough = max(len(names) - summons.spare, summons.quorum)
                taken = await self._until(lambda: len(replies) >= enough or not awaited, patience)
                patience = min(max(cutoff.floor, cutoff.factor * taken), patience - taken)
            await self._until(lambda: not awaited, patience)
            await self._until_quorum(is_settled, summons.quorum, names - replies.keys())
        finally:
            self.exchange, exchange.replies = None, {}  # a frozen client's handler outlives it
        for name in expected - replies.keys():
            self._miss(name, number)
        return replies

    async def dismiss(self, farewell: bytes | None, patience: float) -> None:
        """With no farewell, clients keep dialling, and so find the coordinator if it resumes."""
        self._failure, self.farewell = None, farewell
        if farewell is not None:
            self._ring_all()
            await self._until(lambda: self._away.issuperset(self.lines), patience)
        for line in list(self.lines.values()):
            line.hang_up()

    def _miss(self, name: str, number: int) -> None:
        """A client that keeps missing is waited for ever more rarely. It is still asked."""
        self._away.add(name)
        self._benched_until[name] = number + min(4 ** self._misses[name] - 1, MAX_BENCH)
        self._misses[name] = min(self._misses[name] + 1, 10)

    def _ring_all(self) -> None:
        for line in self.lines.values():
            line.ring.set()

    def _check(self) -> None:
        if self._condition():
            self._satisfied.set()

    async def _until_quorum(
        self, condition: Callable[[], bool], quorum: int, missing: Collection[str]
    ) -> None:
        if (seconds := self._network.quorum_wait) and not condition():
            names = ", ".join(sorted(missing))
            self._report(
                "waiting", None, f"up to {seconds:g} s for a quorum of {quorum}: no {names}"
            )
            await self._until(condition, seconds)

    async def _until(self, condition: Callable[[], bool], seconds: float) -> float:
        """Waits no longer than `seconds`, and returns how long it did."""
        clock = asyncio.get_running_loop().time
        self._condition, began = condition, clock()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._failure is None and not condition():
                        self._satisfied.clear()
                        await self._satisfied.wait()
        finally:
            self._condition = lambda: False
        if self._failure is not None:
            raise self._failure
        return clock() - began
