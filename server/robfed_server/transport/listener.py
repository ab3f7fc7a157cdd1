"""The listener: a port, a roster and a gRPC server, which host one run after another.

The server has an event loop of its own, so that status requests, health checks and rejoining
clients are served while a run computes.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc

from robfed_common.errors import RunError
from robfed_common.wire.addresses import address
from robfed_common.wire.channel import server_options
from robfed_common.wire.identity import Identity
from robfed_common.wire.loop import new_event_loop
from robfed_common.wire.settings import NetworkSettings
from robfed_server.transport.limits import Throttle, connection_limit
from robfed_server.transport.roster import Roster, fingerprint
from robfed_server.transport.service import Service

T = TypeVar("T")

ROSTER_SECONDS = 1


class Listener:
    """A context manager that listens for the members of the roster in `kit`.

    With no `identity` it speaks plain text and believes any name. A run reaches the members
    through a `GrpcTransport` on it.
    """

    def __init__(
        self, kit: Path, network: NetworkSettings, identity: Identity | None, bind: str
    ) -> None:
        self.port, self._bind = network.port, bind
        self._identity, self._roster = identity, Roster(kit)
        self._known = self._roster.current()
        self.network = network.among(len(self._known))
        self._max_connections = connection_limit(network, len(self._known))
        operator = None if identity is None else fingerprint(identity.certificate)
        self.service = Service(self._roster, operator, Throttle(network.calls_per_second))

    def __enter__(self) -> Self:
        _check_port(self._bind, self.port)
        self._loop = new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="grpc", daemon=True)
        self._thread.start()
        try:
            self.wait(self._start())
        except BaseException:
            self._stop_loop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.wait(self._stop())
        finally:
            self._stop_loop()

    def members(self) -> Mapping[str, str]:
        """Returns each member's fingerprint, as the same object for as long as none changes."""
        members = self._roster.current()
        if members is not self._known:
            self.call_soon(self._drop_revoked)
        return members

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Has the listener's thread call a function."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs `work` on the listener's thread, and returns its result."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not future.done():  # on Windows, Ctrl-C cannot end a wait that has no limit
                with suppress(TimeoutError):
                    future.exception(timeout=0.5)
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise

    async def _start(self) -> None:
        options = server_options(self.network, self._max_connections, len(self._known))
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

    async def _stop(self) -> None:
        self.service.desk = None
        await self.service.host(None)  # this ends the calls that wait for a plan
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
        if session := self.service.session:
            for name in before.keys() - members.keys():
                session.connections.give_up_on(name)
            for stream in list(session.connections.streams.values()):
                if members.get(stream.name) != stream.credential:
                    stream.close()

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
