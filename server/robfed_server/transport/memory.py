"""A transport to clients in the coordinator's own process.

No time passes here, so a slow client is always on time.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from robfed_common.errors import SimulatedCrashError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call, Reply
from robfed_server.transport.base import Cohort, Offers


class LocalClient(Protocol):
    """A client that the in-memory transport calls directly."""

    def brief(self, briefing: Briefing) -> None: ...
    def delay(self, call: Call) -> float: ...
    def reply(self, call: Call) -> Reply: ...
    def flush(self, exchange: int) -> None: ...


class MemoryTransport:
    """A transport that calls each client in turn, in this process."""

    def __init__(self, clients: Mapping[str, LocalClient]) -> None:
        self._clients, self._names = clients, clients.keys()
        self._unbriefed: dict[str, Briefing] = {}

    def members(self) -> Collection[str]:
        return self._names

    def gather(self, names: Sequence[str], quorum: int) -> None:
        pass

    def brief(self, briefing: Briefing, offers: Offers | None = None) -> None:
        """Queues the briefing for each client.

        As over gRPC, a client receives it with its next request, so an excluded one never does.
        """
        self._unbriefed = dict.fromkeys(self._clients, briefing)
        for name in self._names & (offers := offers or {}).keys():
            self._unbriefed[name] = replace(briefing, offers=offers[name])

    def exchange(self, call: Call, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        replies = {}
        for name in cohort.names:
            client = self._clients[name]
            if briefing := self._unbriefed.pop(name, None):
                client.brief(briefing)
            try:
                if client.delay(call) < math.inf:
                    replies[name] = client.reply(call)
            except SimulatedCrashError:
                continue
        return replies

    def obstacle(self, name: str) -> str | None:
        return None  # a client's error is raised where it happens

    def flush_client_state(self, exchange: int) -> None:
        for name in self._clients.keys() - self._unbriefed:
            self._clients[name].flush(exchange)
