"""A client as the coordinator meets it, whichever transport lies between them."""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from robfed_client.behavior import Behavior
from robfed_client.state_store import StateStore, claim_state_folder
from robfed_common.arrays import Arrays
from robfed_common.protocol.bfloat16 import from_bfloat16, is_bfloat16, to_bfloat16
from robfed_common.training.settings import Task
from robfed_common.tasks.context import Briefing, RunContext
from robfed_common.data.profile import Profile
from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Answer, Call, Reply
from robfed_common.tasks.operations import Describe, Finish

log = logging.getLogger("robfed")

# Each run gets a folder, so a coordinator may not name new ones without end.
MAX_RUNS = 16


def state_folder(folder: Path, run: str) -> Path:
    return folder / "state" / run


class ClientRuntime:
    """Checks what it is asked, and keeps the private state. `behavior` says what it answers.

    `on_finish` gets the final model before its receipt is confirmed. `lacks_results` is set if that
    came with no private state at hand, from which the site's own results would follow.
    """

    def __init__(
        self,
        behavior: Behavior,
        task: Task,
        seed: int,
        folder: Path,
        *,
        write_ahead: bool = True,
        owner: Sequence[str] = (),
    ) -> None:
        self.task, self._behavior, self._owner = task, behavior, owner
        self._seed, self._folder, self._write_ahead = seed, folder, write_ahead
        self._context: RunContext | None = None
        self._last: tuple[Call, Sequence[Reply]] | None = None
        self._runs = 0
        self.on_finish: Callable[[RunContext, Finish], None] = lambda context, final: None
        self.lacks_results = False

    def brief(self, briefing: Briefing) -> None:
        if self._context is not None and self._context.briefing == briefing:
            return
        if not re.fullmatch(r"[0-9a-f]{8,64}", briefing.run):  # it names a folder
            raise ProtocolError("a run id that is not hexadecimal")
        self._runs += 1
        if self._runs > MAX_RUNS:
            raise ProtocolError(f"the briefings of over {MAX_RUNS} different runs")
        context = RunContext.of(briefing, self.task, self._seed)
        folder, initial = state_folder(self._folder, briefing.run), self._behavior.prepare(context)
        if self._owner:
            claim_state_folder(folder, self._owner)
        self._states = StateStore(folder, initial, write_ahead=self._write_ahead)
        self._context, self._last, self._is_new = context, None, True

    def reply(self, call: Call, place: int = 0) -> Reply:
        """Colluding identities share one runtime, which works once for the same `call`."""
        if self._last is None or self._last[0] is not call:
            self._last = call, self._compute(call)
        return self._last[1][place % len(self._last[1])]

    @property
    def profile(self) -> Profile:
        """For the site's own use. Only asking for it with `Describe` spends privacy."""
        return getattr(self._behavior, "profile", None) or self._behavior.describe()

    @property
    def request_bytes(self) -> int:
        """No request has more numbers than two models and an x."""
        if self._context is None:
            return 0
        sizes = self._context.dimensions
        return (2 * sizes.model + sizes.outer) * sizes.dtype.itemsize

    def delay(self, call: Call) -> float:
        return self._behavior.delay(call)

    def flush(self, exchange: int) -> None:
        if self._context is not None:  # or the briefing has failed
            self._states.flush(exchange)

    def private_state(self) -> Arrays:
        is_absent = self._context is None or self.lacks_results
        return {} if is_absent else self._states.before(sys.maxsize)

    def _compute(self, call: Call) -> Sequence[Reply]:
        if isinstance(call.request, Describe):
            return [self._behavior.describe()]
        if self._context is None:
            raise ProtocolError("a request ahead of the briefing")
        if is_bfloat16(call.request):
            request = from_bfloat16(call.request, self._context.dimensions.dtype)
            return list(map(to_bfloat16, self._compute(replace(call, request=request))))
        call.request.check(self._context.dimensions)
        # The first checkpoint follows exchange 1, before any state has moved.
        is_lost = self._is_new and call.durable > 1 and self._states.lacks_state_at(call.exchange)
        if isinstance(call.request, Finish):
            self.on_finish(self._context, call.request)
            self.lacks_results = is_lost
            if is_lost:
                return [Answer(())]
        if is_lost:
            log.warning("%s has no private state of this run, so that starts afresh.", self._folder)
        self._is_new = False
        self._states.forget_before(call.durable)
        state = self._states.before(call.exchange)
        if call.batch_size:
            self._states.thin(call.round, call.checkpoint)
        replies, moved = self._behavior.answer(call, state)
        if moved is not state:
            self._states.record(call.exchange, moved)
        return replies
