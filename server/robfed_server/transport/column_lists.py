"""Asks the staying sites which columns they offer, and checks what they say."""

import asyncio
import time
from collections.abc import Callable, Iterable

from robfed_common.data.limits import MAX_NAME_LENGTH
from robfed_common.protocol.column_kinds import KINDS
from robfed_common.text import printable
from robfed_common.wire.v1 import federation_pb2 as pb

WAIT_SECONDS, POLL_SECONDS = 60, 0.02


class ColumnLists:
    """The lists that are due. A site hears that one is when it next asks for a plan.

    `obstacle` says why a member cannot answer at present, or returns "" if it can.
    """

    def __init__(self, obstacle: Callable[[str], str]) -> None:
        self._obstacle, self._turn = obstacle, asyncio.Lock()
        self._untold: set[str] = set()
        self._due: set[str] = set()
        self._lists: dict[str, pb.ColumnList] = {}

    async def gather(self, members: Iterable[str], wake: Callable[[], None]) -> list[pb.ColumnList]:
        """Returns each member's list, or the reason that it gave none."""
        async with self._turn:
            self._due, self._lists = set(members), {}
            self._untold, deadline = set(self._due), time.monotonic() + WAIT_SECONDS
            wake()
            try:
                while self._due:
                    lateness = "it did not answer in time" * (time.monotonic() > deadline)
                    for name in list(self._due):
                        if problem := self._obstacle(name) or lateness:
                            self.receive(name, pb.ColumnList(problem=problem))
                    await asyncio.sleep(POLL_SECONDS)
            finally:
                self._due, self._untold = set(), set()
            return [self._lists[name] for name in sorted(self._lists)]

    def has_news(self, member: str | None) -> bool:
        return member in self._untold

    def tell(self, member: str | None) -> bool:
        """Returns whether to ask this member for its list, which is so only once."""
        is_asked = self.has_news(member)
        self._untold.discard(member or "")
        return is_asked

    def receive(self, member: str, sent: pb.ColumnList) -> None:
        """Keeps a list that is due, under its sender's proven name and with its text made safe."""
        if member not in self._due:
            return
        self._due.remove(member)
        self._untold.discard(member)
        kept = self._lists[member] = pb.ColumnList(
            site=member, problem=printable(sent.problem, 200)
        )
        if not all(0 < len(c.name) <= MAX_NAME_LENGTH and c.kind in KINDS for c in sent.columns):
            kept.problem = "it sent a list of the wrong form"
        if not kept.problem:
            kept.columns.extend(
                pb.Column(name=printable(c.name), kind=c.kind) for c in sent.columns
            )
