"""A client as the coordinator sees it, whichever transport lies between them."""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from robfed_client.behavior import Behavior, Pooling
from robfed_client.state_store import StateStore, claim_state_folder
from robfed_common.arrays import Arrays
from robfed_common.data.digest import RowsDigest
from robfed_common.data.profile import Profile
from robfed_common.errors import ProtocolError
from robfed_common.protocol.bfloat16 import from_bfloat16, is_bfloat16, to_bfloat16
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Answer, Call, Reply
from robfed_common.protocol.pooled import PooledOperation
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.operations import Describe, Finish

log = logging.getLogger("robfed")

# Each run gets a folder, so there is a limit on how many runs a coordinator may name.
MAX_RUNS = 16


def state_folder(folder: Path, run: str) -> Path:
    return folder / "state" / run


class ClientRuntime:
    """Checks what a client is asked, and keeps its private state.

    `behavior` decides what it answers. `on_finish` gets the final model before its receipt is
    confirmed. `lacks_results` is set if that model came when the private state was missing, since
    the site's own results follow from that state. `has_lost_state` is set once the run has gone on
    without the state that its earlier rounds left.

    `ledger` is a second folder that notes which rows began each run, and outlasts the state.
    """

    def __init__(
        self,
        behavior: Behavior,
        task: Task,
        seed: int,
        folder: Path,
        *,
        write_ahead: bool = True,
        owner: RowsDigest | None = None,
    ) -> None:
        self.task, self._behavior, self._owner = task, behavior, owner
        self._seed, self._folder, self._write_ahead = seed, folder, write_ahead
        self._context: RunContext | None = None
        self._last: tuple[Call, Sequence[Reply]] | None = None
        self._runs = 0
        self.on_finish: Callable[[RunContext, Arrays], None] = lambda context, model: None
        self.lacks_results = self.has_lost_state = self._saw_start = False
        self.ledger: Path | None = None

    def brief(self, briefing: Briefing) -> None:
        """Prepares the rows and the state store for a run. A repeated briefing changes nothing."""
        if self._context is not None and self._context.briefing == briefing:
            return
        if not re.fullmatch(r"[0-9a-f]{8,64}", briefing.run):  # the id becomes a folder's name
            raise ProtocolError("a run id that is not hexadecimal")
        self._runs += 1
        if self._runs > MAX_RUNS:
            raise ProtocolError(f"the briefings of over {MAX_RUNS} different runs")
        context = self.task.context(briefing, self._seed)
        folder, initial = (
            state_folder(self._folder, briefing.run),
            self._behavior.prepare(self.task, context),
        )
        if self._owner:
            claim_state_folder(folder, self._owner)
        if self._owner and self.ledger:
            claim_state_folder(self.ledger / briefing.run, self._owner)
        self._states = StateStore(folder, initial, write_ahead=self._write_ahead)
        self._context, self._last, self._is_new = context, None, True

    def reply(self, call: Call, place: int = 0) -> Reply:
        """Returns the reply to `call` of the identity at `place`.

        Colluding identities share one runtime, which computes only once for the same `call`.
        """
        if self._last is None or self._last[0] is not call:
            self._last = None  # a large request and reply must not outlast their use
            self._last = call, self._compute(call)
        return self._last[1][place % len(self._last[1])]

    @property
    def profile(self) -> Profile:
        """Returns the profile, for the site's own use.

        This spends no privacy. Only a `Describe` request does.
        """
        return getattr(self._behavior, "profile", None) or self._behavior.describe()

    @property
    def rows(self) -> int:
        """Returns the number of rows by which the site's replies are weighted."""
        return self._behavior.rows if isinstance(self._behavior, Pooling) else self.profile.rows

    @property
    def schema(self) -> str:
        return self._context.briefing.schema if self._context else ""

    def holding(self, request: PooledOperation) -> object:
        """Returns the rows that a pooled request works on."""
        if not (self.task.pools_sums and isinstance(self._behavior, Pooling)):
            raise ProtocolError(
                f"a {type(request).__name__} request, which is no part of this task"
            )
        for held in self._behavior.holdings():
            if isinstance(held, request.works_on):
                return held
        raise ProtocolError("a request ahead of the briefing")

    @property
    def request_bytes(self) -> int:
        """Returns the most bytes of numbers that a request can need.

        That is two models and an x, and room for statistics that travel as words.
        """
        if self._context is None:
            return 0
        sizes = self._context.dimensions
        return (2 * sizes.model + sizes.outer + 6 * sizes.statistics) * sizes.dtype.itemsize

    def delay(self, call: Call) -> float:
        return self._behavior.delay(call)

    def flush(self, exchange: int) -> None:
        if self._context is not None:  # there is no context if the briefing failed
            self._states.flush(exchange)

    def private_state(self) -> Arrays:
        """Returns the latest private state, or an empty one if there is none."""
        is_absent = self._context is None or self.lacks_results
        return {} if is_absent else self._states.before(sys.maxsize)

    def _compute(self, call: Call) -> Sequence[Reply]:
        if isinstance(call.request, Describe):
            self._saw_start = True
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
            self.on_finish(self._context, call.request.arrays(self._context))
            self.lacks_results = is_lost
            if is_lost:
                return [Answer(())]
        self._is_new = False
        self._states.forget_before(call.durable)
        state = self._states.before(call.exchange)
        if call.batch_size:
            self._states.thin(call.round, call.checkpoint)
        replies, moved = self._behavior.answer(call, state)
        # Momentum has no first state, so its loss shows only when a later round makes one anew.
        is_first = moved is not state and self._states.is_empty and not self._saw_start
        if not self.has_lost_state and (is_lost or (is_first and call.round > 1)):
            log.warning("%s has no private state of this run, so that starts afresh.", self._folder)
            self.has_lost_state = True
        if moved is not state:
            self._states.record(call.exchange, moved)
        return replies
