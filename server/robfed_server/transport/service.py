"""The gRPC handlers. Each authenticates its caller, and turns to the run that is hosted."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2

from robfed_common.text import printable
from robfed_common.wire.channel import SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.authentication import Authenticator, Context
from robfed_server.transport.limits import Throttle
from robfed_server.transport.roster import Roster
from robfed_server.transport.session import Session

log = logging.getLogger("robfed.events")


class Service:
    """The coordinator's gRPC service. `session` is None between runs.

    `operator` is the fingerprint of the coordinator's own certificate. None means plain text.
    """

    def __init__(self, roster: Roster, operator: str | None, throttle: Throttle) -> None:
        self.session: Session | None = None
        self._authenticator = Authenticator(roster, operator, throttle, self._log_event)

    async def host(self, session: Session | None) -> None:
        """Sends the members that join from now on to `session`."""
        assert session is None or self.session is None, "a listener hosts one run at a time"
        self.session = session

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

    def _log_event(self, kind: str, client: str | None, reason: str) -> None:
        if self.session:
            self.session.log_event(kind, client, reason)
        else:
            log.warning("%s %s: %s", client, kind, reason)

    async def _current(self, context: Context) -> Session:
        """Returns the hosted run's session or, with none, tells the caller to try again."""
        if self.session is None:
            await context.abort(StatusCode.UNAVAILABLE, "the coordinator has no run at present")
        assert self.session is not None
        return self.session

    async def _join(self, _: object, context: Context) -> None:
        hello, credential = await self._authenticator.read_hello(context)
        session = await self._current(context)
        await session.converse(hello, credential, context, self._authenticator)

    async def _plan(self, _: pb.PlanRequest, context: Context) -> pb.PlanOffer:
        return pb.PlanOffer(**vars((await self._current(context)).offer))

    async def _status(self, _: pb.StatusRequest, context: Context) -> pb.Status:
        member = (
            None
            if self._authenticator.is_operator(context)
            else await self._authenticator.member(context)
        )
        session = await self._current(context)
        if session.admin is None:
            await context.abort(StatusCode.UNAVAILABLE, "the coordinator is still starting")
        assert session.admin is not None
        status = session.admin.status(member)
        for client in status.clients:
            client.connected = client.name in session.connections.streams
            # A liar that could watch the suspicion against it would tune its lies to stay below it.
            if member is not None and client.status not in ("excluded", "lost"):
                client.status, client.reason = "ok", ""
        return status

    async def _readmit(self, request: pb.ReadmitRequest, context: Context) -> pb.Status:
        if not self._authenticator.is_operator(context):
            await context.abort(StatusCode.PERMISSION_DENIED, "this needs the coordinator's kit")
        admin = self.session.admin if self.session else None
        if admin is None or not admin.readmit(request.name):
            name = printable(request.name, 60)
            await context.abort(StatusCode.NOT_FOUND, f"no client named {name} is excluded")
        return await self._status(pb.StatusRequest(), context)
