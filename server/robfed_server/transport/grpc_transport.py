"""The gRPC transport: a server on an event loop of its own, behind blocking methods.

Status requests, health checks and rejoining clients are served while the algorithm computes.
"""

import asyncio
import secrets
import socket
import threading
from collections.abc import Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import grpc

from robfed_common.errors import InputError, RobfedError, RunError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call, Farewell, PlanOffer
from robfed_common.tasks.operations import Describe
from robfed_common.text import some_names
from robfed_common.wire import codec, pieces
from robfed_common.wire.addresses import address
from robfed_common.wire.channel import server_options
from robfed_common.wire.identity import Identity
from robfed_common.wire.loop import new_event_loop
from robfed_server.plan import Plan
from robfed_server.run.folder import RunFolder
from robfed_server.transport.authentication import Authenticator
from robfed_server.transport.base import Cohort, Offers, QuorumLostError
from robfed_server.transport.connections import ConnectionManager, Exchange
from robfed_server.transport.consistency import Consistency
from robfed_server.transport.limits import Throttle, connection_limit
from robfed_server.transport.roster import Roster, fingerprint
from robfed_server.transport.service import Service

T = TypeVar("T")

FAREWELL_SECONDS, SECONDS_PER_FAREWELL = 3, 0.002
ROSTER_SECONDS = 1
FRAME_OVERHEAD = 4096  # bytes beside the numbers


class GrpcTransport:
    """The transport over gRPC, used as a context manager.

    With no `identity` it speaks plain text and believes any name.

    `proposal` is the sites' part of `plan`, if that is not the plan in their kits.
    """

    def __init__(
        self,
        kit: Path,
        plan: Plan,
        identity: Identity | None,
        bind: str,
        folder: RunFolder,
        proposal: str = "",
    ) -> None:
        self.port, self._bind = plan.network.port, bind
        self._identity, self._roster = identity, Roster(kit)
        self._known, self._briefing_bytes = self._roster.current(), 0
        self._network = plan.network.among(len(self._known))
        self._max_connections = connection_limit(plan.network, len(self._known))
        self._connections = ConnectionManager(self._network, folder.event)
        operator = None if identity is None else fingerprint(identity.certificate)
        throttle = Throttle(plan.network.calls_per_second)
        authenticator = Authenticator(self._roster, operator, throttle, folder.event)
        offer = PlanOffer(folder.run, proposal, secrets.token_hex(8))
        consistency = Consistency(plan, offer, folder.path, folder.event)
        self.service = Service(
            self._connections, authenticator, consistency, folder.event, plan.rounds
        )

    def __enter__(self) -> Self:
        _check_port(self._bind, self.port)
        self._loop = new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="grpc", daemon=True)
        self._thread.start()
        try:
            self._wait(self._start())
        except BaseException:
            self._stop_loop()
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        farewell = None
        if error is None or (
            isinstance(error, RobfedError) and not isinstance(error, QuorumLostError)
        ):
            farewell = codec.encode_for_client(
                Farewell("" if error is None else _public_message(error))
            )
        try:
            self._wait(self._stop(farewell))
        finally:
            self._stop_loop()

    def members(self) -> Collection[str]:
        members = self._roster.current()
        if members is not self._known:
            self._loop.call_soon_threadsafe(self._drop_revoked)
        return members

    def gather(self, names: Sequence[str], quorum: int) -> None:
        absent = self._wait(self._connections.gather(names, quorum))
        if len(names) - len(absent) < quorum:
            raise QuorumLostError(
                f"Only {len(names) - len(absent)} of {len(names)} clients joined, and {quorum} are "
                f"needed. Missing: {some_names(absent)}."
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
        frame = codec.encode_for_client(call)
        limit = reply_bytes + FRAME_OVERHEAD
        longest = min(max(len(frame), limit), pieces.LONGEST_WHOLE)
        mebibytes = max(longest, self._briefing_bytes) // 2**20 + 1
        if mebibytes > self._network.max_message_mib:
            raise InputError(
                f"This model needs messages of {mebibytes} MiB. "
                "Raise network.max_message_mib to that or more, in every kit."
            )
        if isinstance(call.request, Describe):
            limit += codec.MAX_CLIENT_STRUCTURE
        return self._wait(self._connections.run_exchange(call.exchange, frame, limit, cohort))

    def hand_over(
        self, final: Call, names: Collection[str], awaited: Collection[str], seconds: float
    ) -> set[str]:
        """Ends a finished run. Any of `names` that joins meanwhile is sent the final call too.

        Returns those of `awaited` that have not answered it.
        """
        done: dict[str, object] = dict.fromkeys(set(names) - set(awaited))
        frame, farewell = codec.encode_for_client(final), codec.encode_for_client(Farewell(""))
        exchange = Exchange(frame, FRAME_OVERHEAD, frozenset(names), set(awaited), done)
        return self._wait(self._connections.hand_over(exchange, farewell, seconds))

    def flush_client_state(self, exchange: int) -> None:
        """Does nothing, since a client process writes its state down before it replies."""

    def give_up_on(self, name: str) -> None:
        """Stops waiting for a client whose process the launcher knows to be gone.

        It is safe to call from any thread.
        """
        self._loop.call_soon_threadsafe(self._connections.give_up_on, name)

    def fail(self, error: RobfedError) -> None:
        """Ends the run from outside. Safe from any thread."""
        self._loop.call_soon_threadsafe(self._connections.fail, error)

    async def _start(self) -> None:
        options = server_options(self._network, self._max_connections, len(self._known))
        self._server = grpc.aio.server(options=options)
        self._server.add_generic_rpc_handlers(await self.service.handlers())
        where = address(self._bind, self.port)
        try:
            if self._identity is None:
                self.port = self._server.add_insecure_port(where)
            else:
                self.port = self._server.add_secure_port(where, self._identity.for_server())
        except RuntimeError as error:
            raise RunError(f"Cannot listen on {where}. Are the kit's PEM files intact?") from error
        await self._server.start()
        self._watcher = asyncio.create_task(self._watch_roster())

    async def _stop(self, farewell: bytes | None) -> None:
        patience = FAREWELL_SECONDS + SECONDS_PER_FAREWELL * len(self._connections.streams)
        await self._connections.shut_down(farewell, patience)
        await self._server.stop(grace=0.5)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        self._watcher.cancel()
        # gRPC prints a traceback if a task of its own is cancelled while it winds down.
        await asyncio.wait({self._watcher, *others}, timeout=1)
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _watch_roster(self) -> None:
        """Polls the roster, so that revoking a member also ends any wait for it."""
        while True:
            await asyncio.sleep(ROSTER_SECONDS)
            self._drop_revoked()

    def _drop_revoked(self) -> None:
        before, members = self._known, self._roster.current()
        if members is before:
            return
        self._known = members
        for name in before.keys() - members.keys():
            self._connections.give_up_on(name)
        for stream in list(self._connections.streams.values()):
            if members.get(stream.name) != stream.credential:
                stream.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not future.done():  # on Windows, Ctrl-C cannot end a wait that has no limit
                with suppress(TimeoutError):
                    future.exception(timeout=0.5)
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def _check_port(host: str, port: int) -> None:
    """Raises `RunError` with the reason if the port cannot be bound.

    When gRPC fails to bind, it does not say why.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise RunError(
            f"Cannot listen on {address(host, port)}: {reason}. "
            "Stop what is using it, or choose another port."
        ) from error


def _public_message(error: BaseException) -> str:
    """Returns the text of an error that clients may see.

    Details of bad input can name other sites' columns and labels, so they stay here.
    """
    return "see the coordinator's log" if isinstance(error, InputError) else str(error)
