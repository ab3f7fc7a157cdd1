"""One run's side of the listener: the conversation on each client's stream."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

import grpc
from grpc import StatusCode

from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Hello, Rejected
from robfed_common.wire import codec, pieces
from robfed_common.wire.channel import ADMITTED, FAREWELL, KEEPALIVE, ROUNDS
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.registry import EventLog
from robfed_server.transport.authentication import Authenticator, Context
from robfed_server.transport.connections import ClientStream, ConnectionManager, Exchange
from robfed_server.transport.consistency import Consistency

# A client that joins again sooner than this is not logged, so that it cannot fill the disk.
REJOIN_SECONDS = 0.2


class Admin(Protocol):
    """What an operator can ask of a live run."""

    def status(self, member: str | None = None) -> pb.Status: ...
    def readmit(self, name: str) -> bool: ...


class Session:
    """The streams of one run, from when it is offered until it ends."""

    def __init__(
        self,
        connections: ConnectionManager,
        consistency: Consistency,
        log_event: EventLog,
        rounds: int,
    ) -> None:
        self.admin: Admin | None = None
        self.handlers: set[asyncio.Task[object]] = set()
        self.connections, self.log_event, self.offer = connections, log_event, consistency.offer
        self._consistency, self._rounds = consistency, rounds
        self._joined_at: dict[str, float] = {}

    async def converse(
        self, hello: Hello, credential: str, context: Context, authenticator: Authenticator
    ) -> None:
        """Serves an authenticated member's stream until it ends, or refuses it."""
        name, connections, handler = hello.name, self.connections, asyncio.current_task()
        assert handler is not None
        key = name if authenticator.is_plain_text else credential
        if reason := self._consistency.objection(hello, key):
            if hello.obstacle or self._consistency.has_other_rows(hello, key):
                connections.note_obstacle(name, reason)
            await authenticator.refuse(context, StatusCode.FAILED_PRECONDITION, name, reason)
        stream = ClientStream(name, credential, handler.cancel)
        if not connections.connect(stream):
            reason = f"another process is already connected as {name}"
            seconds = math.ceil(connections.network.keepalive)
            context.set_trailing_metadata([(KEEPALIVE, str(seconds))])
            await authenticator.refuse(context, StatusCode.ALREADY_EXISTS, name, reason)
        is_logged = time.monotonic() - self._joined_at.get(name, 0) >= REJOIN_SECONDS
        self.handlers.add(handler)
        try:
            if is_logged:
                self._joined_at[name] = time.monotonic()
                self.log_event("joined", name, f"from {context.peer()}")
            await context.send_initial_metadata([(ADMITTED, name), (ROUNDS, str(self._rounds))])
            await self._serve_stream(
                stream, context, partial(self._consistency.note_training, hello, key)
            )
        except (asyncio.CancelledError, grpc.aio.InternalError, grpc.aio.UsageError):
            context.set_code(StatusCode.UNAVAILABLE)  # the peer died, or we hung up
        except (MemoryError, OSError) as error:
            connections.fail(error)  # our own failure, for which no client should be blamed
        finally:
            self.handlers.discard(handler)
            connections.disconnect(stream)
            if connections.farewell is not None:
                # Trailers reach even a client that is still busy with a request.
                context.set_trailing_metadata([(FAREWELL, connections.farewell)])
            if is_logged:
                self.log_event(
                    "left", name, "the run is over" if connections.farewell else "stream closed"
                )

    async def _serve_stream(
        self, stream: ClientStream, context: Context, on_briefing: Callable[[], None]
    ) -> None:
        """Sends a client each request that is due from it, until the stream or the run ends.

        One request is in flight at a time. Nothing is read unless a reply is due.
        """
        connections, is_briefed = self.connections, False
        while True:
            exchange = connections.exchange
            if exchange is None or not exchange.is_due_from(stream.name):
                if connections.farewell is not None:
                    if report := connections.reports.get(stream.name):
                        await context.write(report)
                    await context.write(connections.farewell)
                    return
                exchange = None  # an idle stream must not keep a round's request alive
                stream.wake.clear()
                await stream.wake.wait()
                continue
            exchange.attempts[stream.name] += 1
            if connections.briefing is not None and not is_briefed:
                on_briefing()
                await context.write(connections.briefing(stream.name))
                is_briefed = True
            if not await self._relay(stream.name, exchange, context):
                return

    async def _relay(self, name: str, exchange: Exchange, context: Context) -> bool:
        """Sends one request and delivers the reply.

        Returns whether the stream is fit for another.
        """
        for message in pieces.split(*exchange.frame):
            await context.write(message)
        frame = await context.read()
        if frame is grpc.aio.EOF:
            return False
        size = pieces.announced(frame)
        # Padding around a good answer would cost time and memory in every exchange.
        if (length := size or len(frame)) > (limit := exchange.reply_limit):
            reason = f"sent an oversize reply: {length:,} bytes, where {limit:,} may be"
            self._deliver(name, exchange, Rejected(reason))
            return await pieces.skip(size, context.read)
        try:
            if size and (frame := await pieces.join(size, context.read)) is None:
                return False
            is_late = exchange is not self.connections.exchange
            reply: object = None if is_late else codec.decode_from_client(frame)
        except ProtocolError as error:
            reply = Rejected(f"sent {error}")
        self._deliver(name, exchange, reply)
        return not (size and isinstance(reply, Rejected))  # pieces may be left unread

    def _deliver(self, name: str, exchange: Exchange, reply: object) -> None:
        if exchange is self.connections.exchange:
            self.connections.deliver(name, reply)
        else:
            self.connections.note_late_reply(name)
