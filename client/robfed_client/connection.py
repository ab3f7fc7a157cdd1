"""A client's stream to the coordinator, dialled again for as long as the run may go on."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, TypeVar

import grpc
import numpy as np

from robfed_client.privacy.gate import Gate
from robfed_client.settings import ClientSettings
from robfed_common.data.reading_hashes import reading_hashes
from robfed_common.errors import DivergedError, ProtocolError, RunError, ToldError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call, Farewell, FromCoordinator, Hello, Report
from robfed_common.tasks.operations import Finish
from robfed_common.text import printable
from robfed_common.wire import codec, pieces
from robfed_common.wire.channel import ADMITTED, FAREWELL, KEEPALIVE, ROUNDS, SERVICE, open_channel
from robfed_common.wire.diagnosis import certificate_fault, likely_cause
from robfed_common.wire.identity import Identity, date_fault
from robfed_common.wire.settings import NetworkSettings

log = logging.getLogger("robfed")

M = TypeVar("M")
T = TypeVar("T")

REDIAL_SECONDS = 0.25
EXPLAIN_AFTER_SECONDS = 10
FAREWELL_SECONDS = 5  # how long a client that has the final model keeps dialling

HOW_TO_FETCH = (
    "join again, and have the coordinator's operator run `robfed serve` again with the run's "
    "--out and --resume"
)

_BROKEN = (grpc.aio.AioRpcError, asyncio.InvalidStateError)  # the stream's status says why
REFUSALS = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
)


class FrameCache:
    """Decodes a frame once for all the identities of one process, so that they share a `Call`."""

    def __init__(self) -> None:
        self._last: tuple[codec.Bytes, FromCoordinator] | None = None

    def open(self, frame: codec.Bytes) -> FromCoordinator:
        if self._last is None or not _is_same(self._last[0], frame):
            self._last = frame, codec.decode_from_coordinator(frame)
        return self._last[1]


class Connection:
    """A client's connection to the coordinator, which dials again when its stream breaks.

    `rows` is the digest by which the coordinator knows this client's rows. If `run` is given, the
    client joins no other run.

    `turns` bounds how many of a process's connections dial at once. `report` has the run's pooled
    results, once they have come.
    """

    def __init__(
        self,
        settings: ClientSettings,
        identity: Identity | None,
        gate: Gate,
        frames: FrameCache,
        rows: str = "",
        run: str = "",
        turns: asyncio.Semaphore | None = None,
    ) -> None:
        self._settings, self._identity, self._turns = settings, identity, turns or nullcontext()
        self._gate, self._frames = gate, frames
        task, reading = settings.task.fingerprint(), reading_hashes(settings.data)
        refuses = gate.refusal is not None
        self._hello = Hello(settings.name, task, rows, reading, run, refuses)
        self._last_contact, self._explained = time.monotonic(), False
        self._name_free_at = self._last_contact
        self._saw_finish = self._in_last_round = False
        self._obstacle = self.report = ""

    async def run(self) -> bool:
        """Answers requests until the run ends, and returns whether the final model came.

        Raises if the run fails, or if the coordinator cannot be reached.
        """
        try:
            return await self._take_part()
        except Exception:
            if self._obstacle:
                await report_obstacle(
                    self._settings, self._identity, self._hello.run, self._obstacle
                )
            raise

    async def _take_part(self) -> bool:
        settings = self._settings
        network = settings.network.among(settings.target.clients)
        async with open_channel(settings.coordinator, self._identity, network) as channel:
            join: Any = channel.stream_stream(f"/{SERVICE}/Join")
            while True:
                async with self._turns:
                    headers = await self._greet(stream := join())
                try:
                    farewell = await self._serve_stream(stream, headers)
                    trailers = {} if farewell else dict(await stream.trailing_metadata() or ())
                    farewell = farewell or _farewell_in(trailers)
                except ProtocolError as error:
                    raise RunError(f"The coordinator sent {error}.") from error
                if farewell and farewell.failure:
                    raise RunError(f"The coordinator ended the run: {printable(farewell.failure)}")
                patience = min(FAREWELL_SECONDS, settings.network.reconnect_wait)
                if farewell or (
                    self._saw_finish and time.monotonic() - self._last_contact > patience
                ):
                    return self._saw_finish
                self._check_failure(await stream.code(), await stream.details() or "", trailers)
                await asyncio.sleep(REDIAL_SECONDS)

    async def _greet(self, stream: Any) -> dict[str, Any]:
        with suppress(*_BROKEN):
            await stream.write(codec.encode_for_coordinator(self._hello))
        return dict(await stream.initial_metadata())

    async def _serve_stream(self, stream: Any, headers: dict[str, Any]) -> Farewell | None:
        if ADMITTED not in headers:
            return None
        log.info("%s joined %s.", self._settings.name, self._settings.coordinator)
        with suppress(*_BROKEN):
            while (frame := await self._read(stream)) is not None:
                match self._frames.open(frame):
                    case Call() as call:
                        self._in_last_round = str(call.round) == headers.get(ROUNDS)
                        await self._reply(stream, call)
                        if self._gate.refusal is not None:
                            await _flush(stream)
                            raise self._gate.refusal
                    case Farewell() as farewell:
                        return farewell
                    case Report() as report:
                        self.report = report.json
                    case Briefing() as briefing:
                        if self._hello.run not in ("", briefing.run):
                            raise ProtocolError("the briefing of another run than it offered")
                        self._noting_obstacle(self._gate.brief, briefing)
        self._last_contact, self._explained = time.monotonic(), False
        return None

    async def _read(self, stream: Any) -> codec.Bytes | None:
        message = await stream.read()
        if not isinstance(message, bytes):  # the end of the stream
            return None
        if not (size := pieces.announced(message)):
            return message
        if size > self._gate.request_bytes + codec.MAX_COORDINATOR_STRUCTURE:
            raise ProtocolError(f"a request of {size:,} bytes, more than this model can need")
        return await pieces.join(size, stream.read)

    async def _reply(self, stream: Any, call: Call) -> None:
        delay, jitter = self._gate.delay(call), self._settings.jitter
        if delay == math.inf:
            return
        frame = self._noting_obstacle(self._answer, call)
        if self._gate.has_lost_state and not self._hello.lost_state:
            # It says so in a new `Hello`, and is then asked again.
            self._hello = replace(self._hello, lost_state=True)
            await stream.done_writing()
            return
        self._saw_finish = isinstance(call.request, Finish)
        if delay or jitter:
            await asyncio.sleep(delay + random.uniform(0, jitter))
        for message in pieces.split(*frame):
            await stream.write(message)

    def _answer(self, call: Call) -> list[codec.Bytes]:
        return codec.buffers_for_coordinator(self._gate.reply(call))

    def _noting_obstacle(self, handle: Callable[[M], T], message: M) -> T:
        """Handles a message, and keeps as much of a failure's cause as the coordinator may hear."""
        try:
            return handle(message)
        except Exception as error:
            if self._gate.is_honest:
                self._obstacle = _told(error)
            raise

    def _check_failure(self, code: grpc.StatusCode, details: str, trailers: dict[str, Any]) -> None:
        """Raises unless dialling again may help."""
        where, network = self._settings.coordinator, self._settings.network
        waited, details = time.monotonic() - self._last_contact, printable(details, 1000)
        # If a network partition cut our earlier stream, that stream holds our name until the
        # coordinator's pings notice.
        if code != grpc.StatusCode.ALREADY_EXISTS:
            self._name_free_at = time.monotonic()
        stated = str(trailers.get(KEEPALIVE, ""))
        keepalive = float(stated) if stated.isdecimal() else NetworkSettings().keepalive
        held = min(waited, time.monotonic() - self._name_free_at)
        is_duplicate = held > 4 * keepalive or (
            code == grpc.StatusCode.ALREADY_EXISTS and waited > network.reconnect_wait
        )
        if code in REFUSALS or is_duplicate:
            if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                details += ". Raise network.max_message_mib in every kit."
            name = self._settings.name
            raise RunError(f"The coordinator at {where} refused {name}: {details}")
        if "Compression algorithm" in details:
            raise RunError("The coordinator sent a compressed message, which is never inflated.")
        if fault := certificate_fault(details, where) or date_fault(self._identity):
            raise RunError(fault)
        if self._in_last_round and waited > 2 * network.deadline:
            raise RunError(
                f"The coordinator at {where} has been gone since the last round, so the run has "
                f"probably finished. To fetch this site's results, {HOW_TO_FETCH}."
            )
        cause = likely_cause(details, where, network)
        if waited > network.reconnect_wait:
            raise RunError(f"No coordinator at {where} for {waited:.0f} s. {cause}")
        if code == grpc.StatusCode.ALREADY_EXISTS and not self._explained:
            log.warning("Refused for now: %s", details)
            self._explained = True
        if waited > EXPLAIN_AFTER_SECONDS and not self._explained:
            log.warning("Still waiting for the coordinator at %s. %s", where, cause)
            self._explained = True


async def report_obstacle(
    settings: ClientSettings, identity: Identity | None, run: str, cause: str
) -> None:
    """Tries once to tell the coordinator what keeps this site away. It may come back later."""
    hello = Hello(settings.name, "", run=run, obstacle=cause)
    async with open_channel(settings.coordinator, identity, settings.network) as channel:
        stream: Any = channel.stream_stream(f"/{SERVICE}/Join")(timeout=FAREWELL_SECONDS)
        with suppress(*_BROKEN):
            await stream.write(codec.encode_for_coordinator(hello))
            await stream.code()


def _told(error: Exception) -> str:
    if isinstance(error, ToldError):
        return error.cause
    if isinstance(error, DivergedError):
        return str(error)
    if isinstance(error, ProtocolError):
        return f"the coordinator sent {error}"
    if isinstance(error, OSError):
        return f"it cannot use one of its own files: {error.strerror}"
    return "it has failed, and its own log says why"


async def _flush(stream: Any) -> None:
    """Gives the last message time to arrive: closing the channel would discard it."""
    with suppress(TimeoutError, *_BROKEN):
        await stream.done_writing()
        await asyncio.wait_for(stream.read(), FAREWELL_SECONDS)


def _is_same(one: codec.Bytes, other: codec.Bytes) -> bool:
    """Compares two frames quickly. A memoryview's own comparison goes byte by byte."""
    if isinstance(one, bytes) and isinstance(other, bytes):
        return one == other
    return one[-64:] == other[-64:] and np.array_equal(
        np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8)
    )


def _farewell_in(trailers: dict[str, Any]) -> Farewell | None:
    """Returns the farewell in the stream's trailers, if there is one.

    A client that was busy when the run ended finds it there.
    """
    frame = trailers.get(FAREWELL)
    message = None if frame is None else codec.decode_from_coordinator(frame)
    return message if isinstance(message, Farewell) else None
