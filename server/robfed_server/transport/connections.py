"""Decides when an exchange closes, and whom it waits for.

It runs on one event loop, and does no I/O. The condition of a wait is checked at every connection
and reply, so no check may loop over the clients.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from robfed_common.text import some_names
from robfed_common.wire.codec import Bytes
from robfed_common.wire.settings import NetworkSettings
from robfed_server.registry import EventLog
from robfed_server.transport.attendance import Attendance
from robfed_server.transport.base import Cohort

# A client whose streams keep breaking on one request is not sent it for ever.
MAX_ATTEMPTS = 5
MAX_BACKOFF = 1024  # exchanges
# A wait looks at the clock this often, to notice that this process has been paused.
TICK_SECONDS = 0.25


@dataclass(eq=False)
class Exchange:
    """An exchange in progress.

    Every client in `asked` is sent the frame, which lies in several buffers. Only those in
    `awaited` can hold the exchange up.
    """

    frame: Sequence[Bytes]
    reply_limit: int
    asked: frozenset[str]
    awaited: set[str]
    replies: dict[str, object] = field(default_factory=dict)
    attempts: Counter[str] = field(default_factory=Counter)
    attendance: Attendance | None = None

    def is_due_from(self, name: str) -> bool:
        is_open = name in self.asked and name not in self.replies
        return is_open and self.attempts[name] < MAX_ATTEMPTS


@dataclass(eq=False)
class ClientStream:
    """One live stream. `close` ends its handler."""

    name: str
    credential: str
    close: Callable[[], object]
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class ConnectionManager:
    """The keeper of the live streams and of the exchange in progress."""

    def __init__(self, network: NetworkSettings, log_event: EventLog) -> None:
        self.streams: dict[str, ClientStream] = {}
        self.exchange: Exchange | None = None
        self.briefing: Callable[[str], bytes] | None = None  # a client's own, by its name
        self.farewell: bytes | None = None
        self.reports: dict[str, bytes] = {}  # each goes to its client ahead of the farewell
        self.network, self._log_event = network, log_event
        self.is_worth_waiting_for: Callable[[str], bool] = lambda name: False  # beyond join_wait
        self.obstacles: dict[str, str] = {}  # why those who came cannot take part for now
        self._invited: frozenset[str] = frozenset()
        self._absent: set[str] = set()  # those of the invited that have no stream
        self._away: set[str] = set()  # missed a deadline, and not heard from since
        self._gone: set[str] = set()  # known never to return
        self._misses: Counter[str] = Counter()
        self._backoff_until: Counter[str] = Counter()
        self._failure: Exception | None = None
        self._condition: Callable[[], bool] = lambda: False
        self._satisfied = asyncio.Event()

    def connect(self, stream: ClientStream) -> bool:
        """Registers a stream, and returns whether it was accepted.

        A name has one stream at a time. The old one gives way only if it has missed a deadline.
        """
        if old := self.streams.get(stream.name):
            if stream.name not in self._away:
                return False
            old.close()
        self.streams[stream.name] = stream
        self.obstacles.pop(stream.name, None)
        self._absent.discard(stream.name)
        self._away.discard(stream.name)
        self._gone.discard(stream.name)  # revoked, and then added again
        if self.exchange and self.farewell is not None:  # a new process may lack the final model
            self.exchange.replies.pop(stream.name, None)
        self._check()
        return True

    def disconnect(self, stream: ClientStream) -> None:
        """Forgets a stream.

        The client is still awaited: if it is back within the deadline, nothing is lost.
        """
        if self.streams.get(stream.name) is stream:
            del self.streams[stream.name]
            if stream.name in self._invited:
                self._absent.add(stream.name)
            if self.exchange and self.exchange.attempts[stream.name] >= MAX_ATTEMPTS:
                self.exchange.awaited.discard(stream.name)
        self._check()

    def deliver(self, name: str, reply: object) -> None:
        assert self.exchange is not None
        self.exchange.replies[name] = reply
        if self.exchange.attendance:
            self.exchange.attendance.add(name, reply)
        self.exchange.awaited.discard(name)
        self._away.discard(name)
        self._misses[name] = self._backoff_until[name] = 0
        self._check()

    def note_late_reply(self, name: str) -> None:
        self._away.discard(name)

    def note_obstacle(self, name: str, reason: str) -> None:
        self.obstacles[name] = reason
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
        """Waits for every client, then for a quorum. Returns the clients that have not come."""
        self._invited = frozenset(names)
        self._absent = absent = {name for name in names if name not in self.streams}

        def have_all_come() -> bool:
            few = len(absent) <= len(self._gone) + len(self.obstacles)
            return few and absent - self._gone <= self.obstacles.keys()

        left = self.network.join_wait - await self._until(have_all_come, self.network.join_wait)
        # One that has said what is wrong gets as long to mend it as a quorum would.
        await self._until(lambda: self._gone >= absent, min(left, self.network.quorum_wait))
        while any(map(self.is_worth_waiting_for, absent - self._gone)):
            await self._until(lambda: self._gone >= absent, self.network.join_wait)
        await self._until_quorum(
            lambda: self._gone >= absent or len(names) - len(absent) >= quorum, quorum, absent
        )
        self._away.update(absent)
        return sorted(absent)

    async def run_exchange(
        self, number: int, frame: Sequence[Bytes], reply_limit: int, cohort: Cohort
    ) -> dict[str, object]:
        """Sends a frame to the cohort, and returns the replies that arrive before it closes."""
        network, names = self.network, frozenset(cohort.names)
        expected = {
            n for n in names - self._away - self._gone if self._backoff_until[n] < max(number, 1)
        }
        attendance = Attendance(cohort)
        exchange = Exchange(frame, reply_limit, names, set(expected), attendance=attendance)
        self.exchange, replies, awaited = exchange, exchange.replies, exchange.awaited
        self._wake(cohort.names)

        def is_settled() -> bool:
            """Returns whether there is a quorum, or waiting cannot bring one."""
            return (
                attendance.usable >= cohort.quorum
                or attendance.void > cohort.max_stragglers
                or self._gone >= attendance.silent
            )

        try:
            patience = network.deadline
            if cutoff := network.straggler_cutoff:
                enough = max(attendance.total - cohort.max_stragglers, cohort.quorum)
                taken = await self._until(
                    lambda: attendance.answered >= enough or not awaited, patience
                )
                patience = min(max(cutoff.floor, cutoff.factor * taken), patience - taken)
            await self._until(lambda: not awaited, patience)
            await self._until_quorum(is_settled, cohort.quorum, attendance.silent)
        finally:
            self.exchange, exchange.replies = None, {}  # a frozen client's handler outlives it
        for name in expected - replies.keys():
            self._miss(name, number)
        return replies

    async def hand_over(self, final: Exchange, farewell: bytes, seconds: float) -> set[str]:
        """Runs the final exchange, and returns the awaited clients that have not answered.

        Each client gets the farewell as soon as it has answered.
        """
        self.exchange, self.farewell = final, farewell
        self._wake(self.streams)
        try:
            await self._until(lambda: self._gone >= final.awaited, seconds)
        finally:
            self.exchange = None
        return final.awaited - self._gone

    async def shut_down(self, farewell: bytes | None, patience: float) -> None:
        """Sends the farewell, if there is one, and closes every stream.

        With no farewell, clients keep dialling, and so find the coordinator if it resumes.
        """
        self._failure, self.farewell = None, farewell or self.farewell
        if self.farewell is not None:
            self._wake(self.streams)
            await self._until(lambda: self.streams.keys() <= self._away, patience)
        for stream in list(self.streams.values()):
            stream.close()

    def _miss(self, name: str, number: int) -> None:
        """Records a missed exchange, with exponential backoff.

        A client that keeps missing is still asked, but rarely waited for.
        """
        self._away.add(name)
        self._backoff_until[name] = number + min(4 ** self._misses[name] - 1, MAX_BACKOFF)
        self._misses[name] = min(self._misses[name] + 1, 10)

    def _wake(self, names: Iterable[str]) -> None:
        for name in names:
            if stream := self.streams.get(name):
                stream.wake.set()

    def _check(self) -> None:
        if self._condition():
            self._satisfied.set()

    async def _until_quorum(
        self, condition: Callable[[], bool], quorum: int, missing: Collection[str]
    ) -> None:
        if (seconds := self.network.quorum_wait) and not condition():
            names = some_names(missing)
            self._log_event(
                "waiting", None, f"up to {seconds:g} s for a quorum of {quorum}: no {names}"
            )
            await self._until(condition, seconds)

    async def _until(self, condition: Callable[[], bool], seconds: float) -> float:
        """Waits for the condition for at most `seconds`, and returns how long it waited.

        Time in which this process did not run is not counted, since no reply could be read. After
        a pause, clients have at least as long as it lasted, in which to dial again.
        """
        clock = asyncio.get_running_loop().time
        self._condition, waited, left = condition, 0.0, seconds
        try:
            while self._failure is None and not condition() and left > 1e-9:
                self._satisfied.clear()
                began, tick = clock(), min(left, TICK_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(tick):
                        await self._satisfied.wait()
                passed = clock() - began
                if passed > tick + TICK_SECONDS:
                    left = max(left, min(passed, seconds))
                else:
                    waited, left = waited + passed, left - passed
        finally:
            self._condition = lambda: False
        if self._failure is not None:
            raise self._failure
        return waited
