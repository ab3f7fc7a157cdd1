"""The gRPC handlers: the conversation on each client's stream, and the operator's calls."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2

from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Rejected
from robfed_common.text import printable
from robfed_common.wire import codec, pieces
from robfed_common.wire.channel import ADMITTED, FAREWELL, KEEPALIVE, ROUNDS, SERVICE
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


class Service:
    """The coordinator's gRPC service."""

    def __init__(
        self,
        connections: ConnectionManager,
        authenticator: Authenticator,
        consistency: Consistency,
        log_event: EventLog,
        rounds: int,
    ) -> None:
        self.admin: Admin | None = None
        self._connections, self._log_event, self._rounds = connections, log_event, rounds
        self._authenticator, self._consistency = authenticator, consistency
        self._joined_at: dict[str, float] = {}

    async def handlers(self) -> list[grpc.GenericRpcHandler]:
        checks = health.aio.HealthServicer()
        await checks.set(SERVICE, "SERVING")
        ours = {
            "Join": grpc.stream_stream_rpc_method_handler(self._join),
            "GetPlan": self._authenticated(self._plan, pb.PlanRequest),
            "GetStatus": self._authenticated(self._status, pb.StatusRequest),
            "Readmit": self._authenticated(self._readmit, pb.ReadmitRequest),
        }
        standard = {
            "Check": self._authenticated(checks.Check, health_pb2.HealthCheckRequest),
            "Watch": self._authenticated(checks.Watch, health_pb2.HealthCheckRequest),
        }
        return [
            grpc.method_handlers_generic_handler(SERVICE, ours),
            grpc.method_handlers_generic_handler(health.SERVICE_NAME, standard),
        ]

    def _authenticated(self, method: Callable[[Any, Context], Awaitable[Any]], kind: Any) -> Any:
        """Wraps a one-request method in a handler that authenticates the caller first.

        It is served as a stream, since gRPC would otherwise read the request before any check.
        """

        async def serve(_: object, context: Context) -> None:
            authenticator = self._authenticator
            is_operator = authenticator.is_operator(context)
            member = None if is_operator else await authenticator.member_in_turn(context)
            try:
                request = kind.FromString(await authenticator.read_first(context, member))
            except DecodeError:
                await context.abort(StatusCode.INVALID_ARGUMENT, f"not a {kind.__name__}")
            await context.write(await method(request, context))

        return grpc.stream_stream_rpc_method_handler(
            serve, response_serializer=lambda response: response.SerializeToString()
        )

    async def _join(self, _: object, context: Context) -> None:
        hello, credential = await self._authenticator.read_hello(context)
        name, connections, handler = hello.name, self._connections, asyncio.current_task()
        assert handler is not None
        key = name if self._authenticator.is_plain_text else credential
        if reason := self._consistency.objection(hello, key):
            await self._authenticator.refuse(context, StatusCode.FAILED_PRECONDITION, name, reason)
        stream = ClientStream(name, credential, handler.cancel)
        if not connections.connect(stream):
            reason = f"another process is already connected as {name}"
            seconds = math.ceil(connections.network.keepalive)
            context.set_trailing_metadata([(KEEPALIVE, str(seconds))])
            await self._authenticator.refuse(context, StatusCode.ALREADY_EXISTS, name, reason)
        is_logged = time.monotonic() - self._joined_at.get(name, 0) >= REJOIN_SECONDS
        try:
            if is_logged:
                self._joined_at[name] = time.monotonic()
                self._log_event("joined", name, f"from {context.peer()}")
            await context.send_initial_metadata([(ADMITTED, name), (ROUNDS, str(self._rounds))])
            await self._serve_stream(
                stream, context, partial(self._consistency.note_training, hello, key)
            )
        except (asyncio.CancelledError, grpc.aio.InternalError, grpc.aio.UsageError):
            context.set_code(StatusCode.UNAVAILABLE)  # the peer died, or we hung up
        except (MemoryError, OSError) as error:
            connections.fail(error)  # our own failure, for which no client should be blamed
        finally:
            connections.disconnect(stream)
            if connections.farewell is not None:
                # Trailers reach even a client that is still busy with a request.
                context.set_trailing_metadata([(FAREWELL, connections.farewell)])
            if is_logged:
                self._log_event(
                    "left", name, "the run is over" if connections.farewell else "stream closed"
                )

    async def _serve_stream(
        self, stream: ClientStream, context: Context, on_briefing: Callable[[], None]
    ) -> None:
        """Sends a client each request that is due from it, until the stream or the run ends.

        One request is in flight at a time. Nothing is read unless a reply is due.
        """
        connections, is_briefed = self._connections, False
        while True:
            exchange = connections.exchange
            if exchange is None or not exchange.is_due_from(stream.name):
                if connections.farewell is not None:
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
        for message in pieces.split(exchange.frame):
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
            is_late = exchange is not self._connections.exchange
            reply: object = None if is_late else codec.decode_from_client(frame)
        except ProtocolError as error:
            reply = Rejected(f"sent {error}")
        self._deliver(name, exchange, reply)
        return not (size and isinstance(reply, Rejected))  # pieces may be left unread

    def _deliver(self, name: str, exchange: Exchange, reply: object) -> None:
        if exchange is self._connections.exchange:
            self._connections.deliver(name, reply)
        else:
            self._connections.note_late_reply(name)

    async def _plan(self, _: pb.PlanRequest, context: Context) -> pb.PlanOffer:
        return pb.PlanOffer(**vars(self._consistency.offer))

    async def _status(self, _: pb.StatusRequest, context: Context) -> pb.Status:
        member = (
            None
            if self._authenticator.is_operator(context)
            else await self._authenticator.member(context)
        )
        if self.admin is None:
            await context.abort(StatusCode.UNAVAILABLE, "the coordinator is still starting")
        assert self.admin is not None
        status = self.admin.status(member)
        for client in status.clients:
            client.connected = client.name in self._connections.streams
            # A liar that could watch the suspicion against it would tune its lies to stay below it.
            if member is not None and client.status not in ("excluded", "lost"):
                client.status, client.reason = "ok", ""
        return status

    async def _readmit(self, request: pb.ReadmitRequest, context: Context) -> pb.Status:
        if not self._authenticator.is_operator(context):
            await context.abort(StatusCode.PERMISSION_DENIED, "this needs the coordinator's kit")
        if self.admin is None or not self.admin.readmit(request.name):
            name = printable(request.name, 60)
            await context.abort(StatusCode.NOT_FOUND, f"no client named {name} is excluded")
        return await self._status(pb.StatusRequest(), context)
