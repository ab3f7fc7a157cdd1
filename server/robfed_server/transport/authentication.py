"""Authentication of callers. Nothing is read from one until its certificate has been checked."""

import asyncio
import time
from typing import Any, NoReturn

import grpc
from grpc import StatusCode

from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Hello
from robfed_common.text import printable
from robfed_common.wire import codec
from robfed_server.registry import EventLog
from robfed_server.transport.limits import Throttle
from robfed_server.transport.roster import Roster, fingerprint

FIRST_MESSAGE_SECONDS = 10
FIRST_MESSAGE_BYTES = 4096
REPEAT_SECONDS = 10  # a refusal is logged no more often, so that a flood cannot fill the disk

Context = Any  # grpc.aio.ServicerContext, over raw bytes


class Authenticator:
    """The gate that checks each caller against the roster.

    `operator` is the fingerprint of the coordinator's own certificate. None means plain text.
    """

    def __init__(
        self, roster: Roster, operator: str | None, throttle: Throttle, log_event: EventLog
    ) -> None:
        self._roster, self._operator, self._log_event = roster, operator, log_event
        self._throttle = throttle
        self._reading: set[str] = set()
        self._refused_at: dict[tuple[str | None, StatusCode], float] = {}

    @property
    def is_plain_text(self) -> bool:
        return self._operator is None

    def is_operator(self, context: Context) -> bool:
        return self._operator is None or _credential(context) == self._operator

    async def member_in_turn(self, context: Context) -> str | None:
        """Waits for the caller's turn at the start of a call, and returns its proven name.

        A revoked certificate waits too, but does not use up the turns of the one that replaced it.
        """
        if self._operator is not None:
            await self._wait_turn(context, _credential(context), _name(context))
        return await self.member(context)

    async def member(self, context: Context) -> str | None:
        """Returns the name that the caller's certificate proves, or None in plain text."""
        if self._operator is None:
            return None
        if self._roster.current().get(name := _name(context)) != _credential(context):
            reason = "its certificate is revoked, or is not a member's"
            await self.refuse(context, StatusCode.PERMISSION_DENIED, name, reason)
        return name

    async def read_hello(self, context: Context) -> tuple[Hello, str]:
        """Returns the caller's Hello, and its entry in the roster."""
        proven = await self.member_in_turn(context)
        try:
            hello = codec.decode_from_client(await self.read_first(context, proven))
        except ProtocolError as error:
            await self.refuse(context, StatusCode.FAILED_PRECONDITION, proven, f"it sent {error}")
        if not isinstance(hello, Hello):
            reason = "it did not open with Hello"
            await self.refuse(context, StatusCode.FAILED_PRECONDITION, proven, reason)
        if proven is None and hello.name in self._roster.current():
            await self._wait_turn(context, hello.name, hello.name)
        members = self._roster.current()
        await self.member(context)  # it may have been revoked while we waited
        if hello.name != (proven or hello.name) or hello.name not in members:
            reason = f"it may not join as {printable(hello.name, 60)}"
            await self.refuse(context, StatusCode.PERMISSION_DENIED, proven, reason)
        return hello, members[hello.name]

    async def read_first(
        self, context: Context, member: str | None, limit: int = FIRST_MESSAGE_BYTES
    ) -> bytes:
        """Reads a call's first message.

        A member gets one read at a time, across all its streams.
        """
        if member in self._reading:
            await self.refuse(context, StatusCode.ALREADY_EXISTS, member, "a second stream")
        self._reading |= {member} if member else set()
        try:
            async with asyncio.timeout(FIRST_MESSAGE_SECONDS):
                message = await context.read()
        except TimeoutError:
            message = grpc.aio.EOF
        finally:
            self._reading -= {member}
        if message is grpc.aio.EOF:
            await self.refuse(context, StatusCode.ABORTED, member, "it sent nothing readable")
        if len(message) > limit:
            del message  # the traceback of an abort would keep it alive
            reason = f"it opened with over {limit:,} bytes"
            await self.refuse(context, StatusCode.FAILED_PRECONDITION, member, reason)
        return bytes(message)

    async def refuse(
        self, context: Context, code: StatusCode, name: str | None, reason: str
    ) -> NoReturn:
        """Aborts the call with `code`, and logs the reason unless it was just logged."""
        now = time.monotonic()
        if now - self._refused_at.get((name, code), -REPEAT_SECONDS) >= REPEAT_SECONDS:
            self._refused_at[name, code] = now
            self._log_event("refused", name or "a stranger", reason)
        await context.abort(code, reason)
        raise AssertionError("abort always raises")

    async def _wait_turn(self, context: Context, caller: str, name: str) -> None:
        """Delays a caller that calls too often, and refuses it if too many of its calls wait.

        Waiting slows a loop down, where a refusal would only make it spin.
        """
        if (delay := self._throttle.delay(caller, time.monotonic())) is None:
            # A client dials again after this code.
            await self.refuse(context, StatusCode.UNAVAILABLE, name, "it calls too often")
        if delay:
            await asyncio.sleep(delay)


def _name(context: Context) -> str:
    """Returns the name in the caller's certificate.

    This federation's authority signed the certificate, so no stranger can have invented the name.
    """
    name = context.auth_context().get("x509_common_name", [b""])[0]
    return printable(name.decode(errors="replace"), 60)


def _credential(context: Context) -> str:
    return fingerprint(context.auth_context()["x509_pem_cert"][0])
