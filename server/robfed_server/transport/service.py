"""The gRPC handlers: who is let in, and the conversation on each stream."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import grpc
from grpc import StatusCode

from robfed_common.errors import ProtocolError
from robfed_common.messages import Hello, Rejected
from robfed_common.text import printable
from robfed_common.wire import codec
from robfed_common.wire.channel import SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.ledger import Report
from robfed_server.transport.roster import Roster, fingerprint
from robfed_server.transport.switchboard import Exchange, Line, Switchboard

HELLO_SECONDS = 10
REPEAT_SECONDS = 10  # the same event is logged no more often, so a flood cannot fill the disk

Context = Any  # grpc.aio.ServicerContext, over raw bytes


class Desk(Protocol):
    """What an operator can ask of a live run."""

    def status(self) -> pb.Status: ...
    def readmit(self, name: str) -> bool: ...


class Service:
    """`operator` is the fingerprint of the coordinator's own certificate; None means plain text."""

    def __init__(
        self, board: Switchboard, roster: Roster, task: str, operator: str | None, report: Report
    ) -> None:
        self.desk: Desk | None = None
        self._board, self._roster, self._task = board, roster, task
        self._operator, self._report = operator, report
        self._logged_at: dict[tuple[str, str], float] = {}
        self._greeting: set[str] = set()

    def handler(self) -> grpc.GenericRpcHandler:
        def unary(method: Callable[..., Any], request: Any) -> Any:
            return grpc.unary_unary_rpc_method_handler(
                method, request.FromString, pb.Status.SerializeToString
            )

        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                "Join": grpc.stream_stream_rpc_method_handler(self._join),
                "GetStatus": unary(self._status, pb.StatusRequest),
                "Readmit": unary(self._readmit, pb.ReadmitRequest),
            },
        )

    async def _join(self, _: object, context: Context) -> None:
        name = await self._greet(context)
        handler = asyncio.current_task()
        assert handler is not None
        line = Line(name, self._roster.current().get(name, ""), handler.cancel)
        if not self._board.connect(line):
            reason = f"another process is already connected as {name}"
            await self._refuse(context, StatusCode.ALREADY_EXISTS, name, reason)
        self._log("joined", name, f"from {context.peer()}")
        try:
            await context.send_initial_metadata([("robfed-admitted", name)])
            await self._converse(line, context)
        except (asyncio.CancelledError, grpc.aio.InternalError, grpc.aio.UsageError):
            context.set_code(StatusCode.UNAVAILABLE)  # the peer died, or we hung up
        finally:
            self._board.disconnect(line)
            self._log("left", name, "the run is over" if self._board.farewell else "stream closed")

    async def _greet(self, context: Context) -> str:
        """The caller's name. Under TLS, nothing is read from a stranger, or twice from a member."""
        proven = await self._member(context)
        if proven in self._greeting:
            await self._refuse(context, StatusCode.ALREADY_EXISTS, proven, "a second stream")
        self._greeting |= {proven} if proven else set()
        try:
            frame = await asyncio.wait_for(context.read(), HELLO_SECONDS)
            hello = None if frame is grpc.aio.EOF else codec.decode_from_client(frame)
        except TimeoutError:
            hello = None
        except ProtocolError as error:
            await self._refuse(context, StatusCode.FAILED_PRECONDITION, proven, f"it sent {error}")
        finally:
            self._greeting -= {proven}
        if not isinstance(hello, Hello):
            await self._refuse(context, StatusCode.ABORTED, proven, "it did not open with Hello")
        if hello.name != (proven or hello.name) or hello.name not in self._roster.current():
            reason = f"it may not join as {printable(hello.name, 60)}"
            await self._refuse(context, StatusCode.PERMISSION_DENIED, proven, reason)
        if hello.task != self._task:
            reason = "its [task] differs from the coordinator's; use kits that were made together"
            await self._refuse(context, StatusCode.FAILED_PRECONDITION, hello.name, reason)
        return hello.name

    async def _converse(self, line: Line, context: Context) -> None:
        """One request in flight. Nothing is read unless a reply is due."""
        board, is_briefed = self._board, False
        while board.farewell is None:
            exchange = board.exchange
            if exchange is None or not exchange.is_due_from(line.name):
                exchange = None  # an idle stream must not keep a round's replies alive
                line.ring.clear()
                await line.ring.wait()
                continue
            if board.briefing is not None and not is_briefed:
                await context.write(board.briefing)
                is_briefed = True
            if not await self._relay(line.name, exchange, context):
                return
        await context.write(board.farewell)

    async def _relay(self, name: str, exchange: Exchange, context: Context) -> bool:
        exchange.attempts[name] += 1
        await context.write(exchange.frame)
        frame = await context.read()
        if frame is grpc.aio.EOF:
            return False
        try:
            reply: object = codec.decode_from_client(frame)
        except ProtocolError as error:
            reply = Rejected(f"sent {error}")
        self._board.deliver(name, exchange, reply)
        return True

    async def _status(self, _: pb.StatusRequest, context: Context) -> pb.Status:
        member = None if self._is_operator(context) else await self._member(context)
        if self.desk is None:
            await context.abort(StatusCode.UNAVAILABLE, "the coordinator is still starting")
        assert self.desk is not None
        status = self.desk.status()
        visible = [client for client in status.clients if member in (None, client.name)]
        for client in visible:
            client.connected = client.name in self._board.lines
        status.ClearField("clients")
        status.clients.extend(visible)
        return status

    async def _readmit(self, request: pb.ReadmitRequest, context: Context) -> pb.Status:
        if not self._is_operator(context):
            await context.abort(StatusCode.PERMISSION_DENIED, "this needs the coordinator's kit")
        if self.desk is None or not self.desk.readmit(request.name):
            name = printable(request.name, 60)
            await context.abort(StatusCode.NOT_FOUND, f"no client named {name} is excluded")
        return await self._status(pb.StatusRequest(), context)

    def _is_operator(self, context: Context) -> bool:
        return self._operator is None or _credential(context) == self._operator

    async def _member(self, context: Context) -> str | None:
        """The name that the caller's certificate proves. None in plain text."""
        if self._operator is None:
            return None
        name = context.auth_context().get("x509_common_name", [b""])[0].decode(errors="replace")
        if self._roster.current().get(name) != _credential(context):
            reason = f"the certificate of {printable(name, 60)} is revoked, or is not a member's"
            await self._refuse(context, StatusCode.PERMISSION_DENIED, None, reason)
        return str(name)

    async def _refuse(
        self, context: Context, code: StatusCode, name: str | None, reason: str
    ) -> NoReturn:
        self._log("refused", name or "a stranger", reason)
        await context.abort(code, reason)
        raise AssertionError("abort always raises")

    def _log(self, kind: str, name: str, reason: str) -> None:
        now = time.monotonic()
        interval = REPEAT_SECONDS if kind == "refused" else REPEAT_SECONDS / 100
        if now - self._logged_at.get((kind, name), -interval) >= interval:
            self._logged_at[kind, name] = now
            self._report(kind, name, reason)


def _credential(context: Context) -> str:
    return fingerprint(context.auth_context()["x509_pem_cert"][0])
