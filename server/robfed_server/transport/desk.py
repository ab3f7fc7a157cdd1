"""What a coordinator that stays adds to its listener, and the handlers of the operator's calls."""

import asyncio
from collections.abc import Awaitable, Callable
from tempfile import TemporaryFile
from typing import IO, Any, Protocol, TypeVar

from grpc import StatusCode

from robfed_common.errors import InputError, RobfedError, explain
from robfed_common.protocol.messages import PlanOffer
from robfed_common.text import printable
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.authentication import Context
from robfed_server.transport.session import Session

T = TypeVar("T")

PIECE_BYTES = 2**19


class Desk(Protocol):
    """A queue of runs, with those that have ended. Any thread may call it.

    A method raises `InputError` for a request that makes no sense.
    """

    def submit(self, plan: str) -> pb.QueuedRun: ...
    def runs(self, number: int = 0) -> list[pb.QueuedRun]: ...
    def cancel(self, number: int) -> pb.QueuedRun: ...
    def resume(self, number: int) -> pb.QueuedRun: ...
    def archive(self, number: int, file: IO[bytes]) -> None: ...

    def missed_by(self, member: str) -> list[PlanOffer]:
        """Returns the offers of the finished runs whose results this member lacks. It is quick."""

    def closing(self, run: str, member: str) -> Session | None:
        """Returns a session in which a member gets a finished run's model.

        Returns None for a run that is just being resumed or closed.
        """

    def note_fetched(self, run: str, member: str) -> None: ...

    def report(self, run: str, member: str) -> str:
        """Returns the pooled results of a finished run, as JSON."""


async def attempt(context: Context, work: Callable[..., T], *arguments: object) -> T:
    """Calls `work` on another thread, and aborts the call with its error if it fails."""
    try:
        return await asyncio.to_thread(work, *arguments)
    except (RobfedError, OSError) as error:
        is_misuse = isinstance(error, InputError)
        code = StatusCode.INVALID_ARGUMENT if is_misuse else StatusCode.INTERNAL
        await context.abort(code, printable(str(explain(error)), 1000))
        raise


async def _submit(desk: Desk, request: pb.Submission, context: Context) -> pb.QueuedRun:
    return await attempt(context, desk.submit, request.plan)


async def _list(desk: Desk, request: pb.RunNumber, context: Context) -> pb.QueuedRuns:
    return pb.QueuedRuns(runs=await attempt(context, desk.runs, request.number))


async def _cancel(desk: Desk, request: pb.RunNumber, context: Context) -> pb.QueuedRun:
    return await attempt(context, desk.cancel, request.number)


async def _resume(desk: Desk, request: pb.RunNumber, context: Context) -> pb.QueuedRun:
    return await attempt(context, desk.resume, request.number)


async def _fetch(desk: Desk, request: pb.RunNumber, context: Context) -> pb.Piece:
    with TemporaryFile() as file:
        await attempt(context, desk.archive, request.number, file)
        file.seek(0)
        while len(data := file.read(PIECE_BYTES)) == PIECE_BYTES:
            await context.write(pb.Piece(data=data))
    return pb.Piece(data=data)


# Each RPC's handler, and the type of its request.
QUEUE_CALLS: dict[str, tuple[Callable[[Desk, Any, Context], Awaitable[Any]], type]] = {
    "SubmitPlan": (_submit, pb.Submission),
    "ListRuns": (_list, pb.RunNumber),
    "CancelRun": (_cancel, pb.RunNumber),
    "ResumeRun": (_resume, pb.RunNumber),
    "FetchRun": (_fetch, pb.RunNumber),
}
