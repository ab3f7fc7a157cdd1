"""A client as the coordinator meets it, whichever transport lies between them."""

import logging
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from robfed_client.conduct import Conduct
from robfed_client.journal import Journal, claim_journal
from robfed_common.arrays import LARGEST_VALUE, Arrays, is_usable
from robfed_common.bfloat16 import is_narrow, narrowed, widened
from robfed_common.config.tasks import Task
from robfed_common.errors import ProtocolError
from robfed_common.messages import (
    MAX_CG_ITERATIONS,
    MAX_LINE_STEPS,
    Briefing,
    Call,
    Describe,
    Dimensions,
    Evaluate,
    Finish,
    Reply,
    Request,
)
from robfed_common.terms import Terms

log = logging.getLogger("robfed")

# Each run gets a folder, so a coordinator may not name new ones without end.
MAX_RUNS = 16


def journal_folder(folder: Path, run: str) -> Path:
    return folder / "state" / run


class Member:
    """Checks what it is asked, and keeps the private state. `conduct` says what it answers."""

    def __init__(
        self,
        conduct: Conduct,
        task: Task,
        seed: int,
        folder: Path,
        *,
        write_ahead: bool = True,
        owner: str | None = None,
    ) -> None:
        self.task, self._conduct, self._owner = task, conduct, owner
        self._seed, self._folder, self._write_ahead = seed, folder, write_ahead
        self._terms: Terms | None = None
        self._last: tuple[Call, Reply] | None = None
        self._runs = 0

    def brief(self, briefing: Briefing) -> None:
        if self._terms is not None and self._terms.briefing == briefing:
            return
        if not re.fullmatch(r"[0-9a-f]{8,64}", briefing.run):  # it names a folder
            raise ProtocolError("a run id that is not hexadecimal")
        self._runs += 1
        if self._runs > MAX_RUNS:
            raise ProtocolError(f"the terms of over {MAX_RUNS} different runs")
        terms = Terms.of(briefing, self.task, self._seed)
        folder, initial = journal_folder(self._folder, briefing.run), self._conduct.prepare(terms)
        if self._owner is not None:
            claim_journal(folder, self._owner)
        self._journal = Journal(folder, initial, write_ahead=self._write_ahead)
        self._terms, self._last, self._is_new = terms, None, True

    def reply(self, call: Call) -> Reply:
        """Colluding identities share one member, which works once for the same `call`."""
        if self._last is None or self._last[0] is not call:
            self._last = call, self._work_out(call)
        return self._last[1]

    @property
    def request_bytes(self) -> int:
        """No request has more numbers than two models and an x."""
        if self._terms is None:
            return 0
        sizes = self._terms.dimensions
        return (2 * sizes.model + sizes.outer) * sizes.dtype.itemsize

    def delay(self, call: Call) -> float:
        return self._conduct.delay(call)

    def flush(self, exchange: int) -> None:
        self._journal.flush(exchange)

    def private_state(self) -> Arrays:
        return {} if self._terms is None else self._journal.before(sys.maxsize)

    def outcome(self) -> tuple[Terms, Finish] | None:
        """The final model and what it means, if that was the last thing sent."""
        request = self._last and self._last[0].request
        return (self._terms, request) if self._terms and isinstance(request, Finish) else None

    def _work_out(self, call: Call) -> Reply:
        if isinstance(call.request, Describe):
            return self._conduct.describe()
        if self._terms is None:
            raise ProtocolError("a request ahead of the briefing")
        if is_narrow(call.request):
            request = widened(call.request, self._terms.dimensions.dtype)
            return narrowed(self._work_out(replace(call, request=request)))
        check_request(call.request, self._terms.dimensions)
        # The first checkpoint follows exchange 1, before any state has moved.
        if self._is_new and call.durable > 1 and self._journal.lacks_state_at(call.exchange):
            log.warning("%s has no private state of this run, so that starts afresh.", self._folder)
        self._is_new = False
        self._journal.forget_before(call.durable)
        state = self._journal.before(call.exchange)
        reply, moved = self._conduct.answer(call, state)
        if moved is not state:
            self._journal.record(call.exchange, moved)
        return reply


def check_request(request: Request, dimensions: Dimensions) -> None:
    """Bounds the size and the work of a request. The coordinator is not trusted either."""
    if dimensions.outer and not isinstance(request, Evaluate) and not hasattr(request, "outer"):
        raise ProtocolError(f"a {type(request).__name__} request with no x, which this task needs")
    lengths = {
        "outer": (dimensions.outer,),
        "target": (0, dimensions.model),
        "steps": range(1, MAX_LINE_STEPS + 1),
    }
    for name, value in vars(request).items():
        if isinstance(value, np.ndarray):
            allowed = lengths.get(name, (dimensions.model,))
            if len(value) not in allowed or (len(value) and value.dtype != dimensions.dtype):
                raise ProtocolError(f"a {name} of {len(value):,} {value.dtype} numbers")
            if isinstance(request, Finish) and not is_usable(value):
                raise ProtocolError(f"a final {name} that is not finite")
        elif not 0 <= value < LARGEST_VALUE:  # NaN fails too
            raise ProtocolError(f"a {name} of {value}")
        elif name == "iterations" and value > MAX_CG_ITERATIONS:
            raise ProtocolError(f"{value:,} iterations, over the limit of {MAX_CG_ITERATIONS:,}")
