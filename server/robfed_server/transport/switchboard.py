"""When an exchange closes, and whom it waits for. Runs on one event loop, and does no I/O."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from robfed_common.config.operation import Network
from robfed_server.cohort import Summons

# A client whose streams keep breaking on one request is not sent it for ever.
MAX_ATTEMPTS = 3
MAX_BENCH = 1024  # exchanges


@dataclass(eq=False)
class Exchange:
    number: int
    frame: bytes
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
    def __init__(self, network: Network) -> None:
        self.lines: dict[str, Line] = {}
        self.exchange: Exchange | None = None
        self.briefing: bytes | None = None
        self.farewell: bytes | None = None
        self._network = network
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
        self._check()
        return True

    def disconnect(self, line: Line) -> None:
        if self.lines.get(line.name) is line:
            del self.lines[line.name]
            if self.exchange and self.exchange.attempts[line.name] >= MAX_ATTEMPTS:
                self.exchange.awaited.discard(line.name)
        self._check()

    def deliver(self, name: str, exchange: Exchange, reply: object) -> None:
        self._away.discard(name)
        if exchange is self.exchange:
            exchange.replies[name] = reply
            exchange.awaited.discard(name)
            self._misses[name] = self._benched_until[name] = 0
            self._check()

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

        await self._until(lambda: self._gone.issuperset(absent()), self._network.join_wait)
        await self._until(lambda: len(names) - len(absent()) >= quorum, self._network.quorum_wait)
        self._away.update(absent())
        return absent()

    async def hold(self, number: int, frame: bytes, summons: Summons) -> dict[str, object]:
        network, names, began = self._network, frozenset(summons.names), time.monotonic()
        awaited = {n for n in names - self._away - self._gone if self._benched_until[n] < number}
        self.exchange = exchange = Exchange(number, frame, names, awaited)
        self._ring_all()

        def has_quorum() -> bool:
            return len(exchange.replies) >= min(summons.quorum, len(names - self._gone))

        try:
            patience = network.deadline
            if cutoff := network.straggler_cutoff:
                enough = max(len(names) - summons.spare, summons.quorum)
                await self._until(lambda: len(exchange.replies) >= enough or not awaited, patience)
                taken = time.monotonic() - began
                patience = min(max(cutoff.floor, cutoff.factor * taken), patience - taken)
            await self._until(lambda: not awaited, patience)
            await self._until(has_quorum, network.quorum_wait)
        finally:
            self.exchange = None
        for name in awaited:
            self._miss(name, number)
        return exchange.replies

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

    async def _until(self, condition: Callable[[], bool], seconds: float) -> None:
        if self._failure is None and not condition():
            self._condition = condition
            self._satisfied.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._satisfied.set)
            try:
                await self._satisfied.wait()
            finally:
                timer.cancel()
                self._condition = lambda: False
        if self._failure is not None:
            raise self._failure
