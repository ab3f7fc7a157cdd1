"""The gRPC handlers. Each authenticates its caller, and turns to the hosted run or to the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2

from robfed_common.errors import RobfedError
from robfed_common.protocol.column_kinds import MAX_LISTING_BYTES
from robfed_common.protocol.messages import MAX_OFFER_MIB, Hello, PlanOffer
from robfed_common.text import printable
from robfed_common.wire.channel import SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.authentication import FIRST_MESSAGE_BYTES, Authenticator, Context
from robfed_server.transport.column_lists import ColumnLists
from robfed_server.transport.desk import QUEUE_CALLS, Desk, attempt
from robfed_server.transport.limits import Throttle
from robfed_server.transport.presence import CONNECTED, OFFLINE, Presence
from robfed_server.transport.roster import Roster
from robfed_server.transport.session import Session

log = logging.getLogger("robfed.events")

# How long a call for a plan is held if there is no news. During a run, a site that has refused it
# must soon have the chance to think again.
IDLE_HOLD_SECONDS, BUSY_HOLD_SECONDS = 5.0, 0.5
# How long a site counts as present after such a call: until it asks again, or has read its file.
ASKING_SECONDS, READING_SECONDS = 3.0, 30.0

_OPERATOR_BYTES = 2 * MAX_OFFER_MIB * 2**20


class Service:
    """The coordinator's gRPC service.

    `session` is None between runs. Only a coordinator that stays has a `desk`. `operator` is the
    fingerprint of the coordinator's own certificate, or None in plain text.
    """

    def __init__(self, roster: Roster, operator: str | None, throttle: Throttle) -> None:
        self.session: Session | None = None
        self.desk: Desk | None = None
        self._authenticator = Authenticator(roster, operator, throttle, self._log_event)
        self._roster, self._presence, self._changed = roster, Presence(), asyncio.Event()
        self._late: set[str] = set()
        self._column_lists = ColumnLists(self._why_not_idle)

    async def host(self, session: Session | None) -> None:
        """Sends the members that join from now on to `session`, and tells those that wait."""
        assert session is None or self.session is None, "a listener hosts one run at a time"
        self.session = session
        self._wake()

    def presence(self, name: str) -> str:
        """Returns "connected", "awaiting approval", "paused" or "offline"."""
        session = self.session
        has_stream = session is not None and name in session.connections.streams
        return CONNECTED if has_stream else self._presence.of(name)

    def status(self, member: str | None = None) -> pb.Status:
        """Returns the state of the run, if there is one, and of `member` or all the members."""
        session = self.session
        if session and session.admin:
            status = session.admin.status(member)
        else:
            names = [member] if member else sorted(self._roster.current())
            clients = (pb.MemberStatus(name=name, status="ok") for name in names)
            status = pb.Status(phase="waiting" if session else "idle", clients=clients)
        for client in status.clients:
            client.presence = self.presence(client.name)
            client.connected = client.presence != OFFLINE
            # A liar that could watch the suspicion against it would tune its lies to stay below it.
            if member is not None and client.status not in ("excluded", "lost"):
                client.status, client.reason = "ok", ""
        return status

    async def handlers(self) -> list[grpc.GenericRpcHandler]:
        checks = health.aio.HealthServicer()
        await checks.set(SERVICE, "SERVING")
        ours = {
            "Join": grpc.stream_stream_rpc_method_handler(self._join),
            "GetPlan": self._authenticated(self._plan, pb.PlanRequest),
            "GetReport": self._authenticated(self._report, pb.ReportRequest),
            "OfferColumns": self._authenticated(self._offered, pb.ColumnList, MAX_LISTING_BYTES),
            "ListColumns": self._authenticated(
                partial(self._at_desk, self._list_columns), pb.StatusRequest
            ),
            "GetStatus": self._authenticated(self._status, pb.StatusRequest),
            "Readmit": self._authenticated(self._readmit, pb.ReadmitRequest),
        }
        for name, (handler, kind) in QUEUE_CALLS.items():
            ours[name] = self._authenticated(partial(self._at_desk, handler), kind)
        standard = {
            "Check": self._authenticated(checks.Check, health_pb2.HealthCheckRequest),
            "Watch": self._authenticated(checks.Watch, health_pb2.HealthCheckRequest),
        }
        return [
            grpc.method_handlers_generic_handler(SERVICE, ours),
            grpc.method_handlers_generic_handler(health.SERVICE_NAME, standard),
        ]

    def _wake(self) -> None:
        """Ends the wait of every call for a plan."""
        self._changed.set()
        self._changed = asyncio.Event()

    def _authenticated(
        self,
        method: Callable[[Any, Context], Awaitable[Any]],
        kind: Any,
        most_bytes: int = FIRST_MESSAGE_BYTES,
    ) -> Any:
        """Wraps a one-request method in a handler that authenticates the caller first.

        It is served as a stream, since gRPC would otherwise read the request before any check.
        """

        async def serve(_: object, context: Context) -> None:
            authenticator = self._authenticator
            is_operator = authenticator.is_operator(context)
            member = None if is_operator else await authenticator.member_in_turn(context)
            limit = _OPERATOR_BYTES if is_operator and self.desk else most_bytes
            try:
                request = kind.FromString(await authenticator.read_first(context, member, limit))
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

    async def _member(self, context: Context) -> str | None:
        """Returns the caller's proven name, or None if it is the operator."""
        is_operator = self._authenticator.is_operator(context)
        return None if is_operator else await self._authenticator.member(context)

    async def _check_operator(self, context: Context) -> None:
        if not self._authenticator.is_operator(context):
            await context.abort(StatusCode.PERMISSION_DENIED, "this needs the coordinator's kit")

    async def _check_serving(self, context: Context) -> None:
        """Tells the caller to try again, if there is neither a run nor a queue."""
        if self.session is None and self.desk is None:
            await context.abort(StatusCode.UNAVAILABLE, "the coordinator has no run at present")

    async def _join(self, _: object, context: Context) -> None:
        hello, credential = await self._authenticator.read_hello(context)
        await self._check_serving(context)
        session = self.session
        try:
            if self.desk and not (session and hello.run in ("", session.offer.run)):
                await self._join_late(self.desk, hello, credential, context)
            elif session:
                await session.converse(hello, credential, context, self._authenticator)
        finally:
            if hello.run:
                self._presence.note(hello.name, pb.SITE_STATE_READY, ASKING_SECONDS)

    async def _join_late(self, desk: Desk, hello: Hello, credential: str, context: Context) -> None:
        """Gives a member the model of a run that has finished, or tells it why it cannot."""
        name, authenticator = hello.name, self._authenticator
        if name in self._late:  # each such stream holds a model in memory
            await authenticator.refuse(context, StatusCode.ALREADY_EXISTS, name, "a second stream")
        self._late.add(name)
        try:
            session = await asyncio.to_thread(desk.closing, hello.run, name)
            if session is None:
                await context.abort(StatusCode.UNAVAILABLE, "the run is not open at present")
                return
            await session.converse(hello, credential, context, authenticator)
        except RobfedError as error:
            await authenticator.refuse(context, StatusCode.FAILED_PRECONDITION, name, str(error))
        finally:
            self._late.discard(name)
        if (final := session.connections.exchange) and name in final.replies:
            # The member hangs up once it has its farewell, and that cancels this handler.
            await asyncio.shield(asyncio.to_thread(desk.note_fetched, hello.run, name))

    async def _plan(self, request: pb.PlanRequest, context: Context) -> pb.PlanOffer:
        """Returns an offer as soon as one is new to the caller, or else the current one."""
        await self._check_serving(context)
        member, stays_for = await self._member(context), ASKING_SECONDS
        try:
            offer = self._news(member, request)
            if request.known and not (offer or self._column_lists.has_news(member)):
                hold = BUSY_HOLD_SECONDS if self.session else IDLE_HOLD_SECONDS
                self._presence.note(member or "", request.state, hold + ASKING_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), hold)
                await self._check_serving(context)
                offer = self._news(await self._member(context), request)  # it may be revoked by now
            wants_columns = self._column_lists.tell(member)
            if (offer or wants_columns) and request.state == pb.SITE_STATE_READY:
                stays_for = READING_SECONDS
        finally:
            self._presence.note(member or "", request.state, stays_for)
        offer = offer or (self.session.offer if self.session else None)
        return pb.PlanOffer(**(vars(offer) if offer else {}), wants_columns=wants_columns)

    def _news(self, member: str | None, request: pb.PlanRequest) -> PlanOffer | None:
        offers = [self.session.offer] if self.session else []
        if self.desk and member and request.state == pb.SITE_STATE_READY:
            offers += self.desk.missed_by(member)
        return next((offer for offer in offers if offer.session not in request.known), None)

    async def _report(self, request: pb.ReportRequest, context: Context) -> pb.Report:
        if self.desk is None:
            await context.abort(StatusCode.NOT_FOUND, "it keeps no reports")
        assert self.desk is not None
        member = await self._member(context) or ""
        return pb.Report(json=await attempt(context, self.desk.report, request.run, member))

    async def _offered(self, request: pb.ColumnList, context: Context) -> pb.ColumnList:
        self._column_lists.receive(await self._member(context) or "", request)
        return pb.ColumnList()

    async def _list_columns(self, _: Desk, __: object, context: Context) -> pb.ColumnList:
        lists = await self._column_lists.gather(self._roster.current(), self._wake)
        for each in lists[:-1]:
            await context.write(each)
        return lists[-1] if lists else pb.ColumnList()

    def _why_not_idle(self, name: str) -> str:
        if self.session and name in self.session.connections.streams:
            return "it is busy with a run"
        return "" if (presence := self.presence(name)) == CONNECTED else f"it is {presence}"

    async def _status(self, _: pb.StatusRequest, context: Context) -> pb.Status:
        await self._check_serving(context)
        return self.status(await self._member(context))

    async def _readmit(self, request: pb.ReadmitRequest, context: Context) -> pb.Status:
        await self._check_operator(context)
        admin = self.session.admin if self.session else None
        if admin is None or not admin.readmit(request.name):
            name = printable(request.name, 60)
            await context.abort(StatusCode.NOT_FOUND, f"no client named {name} is excluded")
        return self.status()

    async def _at_desk(
        self,
        handler: Callable[[Desk, Any, Context], Awaitable[Any]],
        request: Any,
        context: Context,
    ) -> Any:
        await self._check_operator(context)
        await self._check_serving(context)
        if self.desk is None:
            await context.abort(StatusCode.NOT_FOUND, "it has no queue; serve with --stay")
        assert self.desk is not None
        return await handler(self.desk, request, context)
