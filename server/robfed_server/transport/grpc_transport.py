"""The gRPC transport: one run's blocking methods over a listener."""

import asyncio
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Self

from robfed_common.errors import InputError, RobfedError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call, Farewell, PlanOffer, Report
from robfed_common.tasks.operations import Describe
from robfed_common.text import some_names
from robfed_common.wire import codec, pieces
from robfed_server.plan import Plan
from robfed_server.run.folder import RunFolder
from robfed_server.transport.base import Cohort, Offers, QuorumLostError
from robfed_server.transport.connections import ConnectionManager, Exchange
from robfed_server.transport.consistency import Consistency
from robfed_server.transport.listener import Listener
from robfed_server.transport.session import Session

FAREWELL_SECONDS, SECONDS_PER_FAREWELL = 3, 0.002
FRAME_OVERHEAD = 4096  # bytes beside the numbers


class GrpcTransport:
    """One run's transport over gRPC. The listener hosts the run while this context lasts.

    `proposal` is the sites' part of `plan`, if that is not the plan in their kits.
    """

    def __init__(
        self, listener: Listener, plan: Plan, folder: RunFolder, proposal: str = ""
    ) -> None:
        self._listener, self._briefing_bytes = listener, 0
        self._connections = ConnectionManager(listener.network, folder.event)
        offer = PlanOffer(folder.run, proposal, secrets.token_hex(8))
        consistency = Consistency(plan, offer, folder.path, folder.event)
        self.session = Session(self._connections, consistency, folder.event, plan.rounds)

    def __enter__(self) -> Self:
        self._listener.wait(self._listener.service.host(self.session))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        farewell = None
        if error is None or (
            isinstance(error, RobfedError) and not isinstance(error, QuorumLostError)
        ):
            farewell = codec.encode_for_client(
                Farewell("" if error is None else _public_message(error))
            )
        self._listener.wait(self._stop(farewell))

    def members(self) -> Collection[str]:
        return self._listener.members()

    def gather(self, names: Sequence[str], quorum: int) -> None:
        absent = self._listener.wait(self._connections.gather(names, quorum))
        if len(names) - len(absent) < quorum:
            obstacles = list(self._connections.obstacles.items())[:3]
            raise QuorumLostError(
                f"Only {len(names) - len(absent)} of {len(names)} clients joined, and {quorum} are "
                f"needed. Missing: {some_names(absent)}."
                + "".join(f" {name} was refused: {reason}." for name, reason in obstacles)
            )

    def brief(self, briefing: Briefing, offers: Offers | None = None) -> None:
        common, keys = codec.encode_for_client(briefing), offers or {}

        def encode(name: str) -> bytes:
            own = keys.get(name)
            return codec.encode_for_client(replace(briefing, offers=own)) if own else common

        one_of_each_group = {own[0].name for own in keys.values() if own}
        self._briefing_bytes = max(map(len, map(encode, one_of_each_group)), default=len(common))
        self._connections.briefing = encode

    def exchange(self, call: Call, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        frame, limit = codec.buffers_for_client(call), reply_bytes + FRAME_OVERHEAD
        if (size := sum(map(len, frame))) <= pieces.LONGEST_WHOLE:
            frame = [b"".join(frame)]  # once for all clients
        longest = min(max(size, limit), pieces.LONGEST_WHOLE)
        mebibytes = max(longest, self._briefing_bytes) // 2**20 + 1
        if mebibytes > self._listener.network.max_message_mib:
            raise InputError(
                f"This model needs messages of {mebibytes} MiB. "
                "Raise network.max_message_mib to that or more, in every kit."
            )
        if isinstance(call.request, Describe):
            limit += codec.MAX_CLIENT_STRUCTURE
        return self._listener.wait(
            self._connections.run_exchange(call.exchange, frame, limit, cohort)
        )

    def hand_over(
        self, final: Call, names: Collection[str], awaited: Collection[str], seconds: float
    ) -> set[str]:
        """Ends a finished run. Any of `names` that joins meanwhile is sent the final call too.

        Returns those of `awaited` that have not answered it.
        """
        done: dict[str, object] = dict.fromkeys(set(names) - set(awaited))
        frame, farewell = codec.buffers_for_client(final), codec.encode_for_client(Farewell(""))
        exchange = Exchange(frame, FRAME_OVERHEAD, frozenset(names), set(awaited), done)
        return self._listener.wait(self._connections.hand_over(exchange, farewell, seconds))

    def share(self, report: str, readers: Collection[str]) -> None:
        """Has the report sent to each of `readers`, ahead of its farewell."""
        self._connections.reports = dict.fromkeys(readers, codec.encode_for_client(Report(report)))

    def keep_open(self, final: Call, name: str) -> None:
        """Sets the session up to send one member the final call and the farewell, when it joins."""
        frame = codec.buffers_for_client(final)
        self._connections.exchange = Exchange(frame, FRAME_OVERHEAD, frozenset([name]), {name})
        self._connections.farewell = codec.encode_for_client(Farewell(""))

    def obstacle(self, name: str) -> str | None:
        return self._connections.obstacles.get(name)

    def flush_client_state(self, exchange: int) -> None:
        """Does nothing, since a client process writes its state down before it replies."""

    def give_up_on(self, name: str) -> None:
        """Stops waiting for a client whose process the launcher knows to be gone.

        It is safe to call from any thread.
        """
        self._listener.call_soon(self._connections.give_up_on, name)

    def fail(self, error: RobfedError) -> None:
        """Ends the run from outside. Safe from any thread."""
        self._listener.call_soon(self._connections.fail, error)

    async def _stop(self, farewell: bytes | None) -> None:
        patience = FAREWELL_SECONDS + SECONDS_PER_FAREWELL * len(self._connections.streams)
        try:
            await self._connections.shut_down(farewell, patience)
        finally:
            await self._listener.service.host(None)
        if self.session.handlers:  # each still writes to the run's folder as it ends
            await asyncio.wait(self.session.handlers, timeout=patience)


def _public_message(error: BaseException) -> str:
    """Returns the text of an error that clients may see.

    Details of bad input can name other sites' columns and labels, so they stay here.
    """
    return "see the coordinator's log" if isinstance(error, InputError) else str(error)
