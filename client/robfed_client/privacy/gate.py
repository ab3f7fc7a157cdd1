"""The one way out of a site. A connection sends only `Hello` and what `Gate.reply` returns."""

import dataclasses
import logging
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import cast

import numpy as np

from robfed_client.privacy.masking import Masks
from robfed_client.privacy.policy import RefusedError
from robfed_client.runtime import ClientRuntime
from robfed_common.arrays import Vector
from robfed_common.tasks.context import Briefing
from robfed_common.data.profile import Profile
from robfed_common.errors import ProtocolError
from robfed_common.privacy.fixed_point import RING, largest_term, to_ring
from robfed_common.protocol.messages import Answer, Call, Overflow, Refusal, Reply
from robfed_common.privacy.operations import OfferKey
from robfed_common.files.storage import append_line

log = logging.getLogger("robfed")

# An overflow cannot be masked, so each tells the coordinator one bit about this site alone.
MAX_OVERFLOWS = 8


@dataclasses.dataclass
class Gate:
    """`runtime` holds the rows, less what is withheld, and adds any noise.

    It is None where the site has refused the whole run, for `refusal`. `place` and `is_honest` are
    for experiments: attackers that collude share a runtime.
    """

    runtime: ClientRuntime | None
    refusal: RefusedError | None = None
    masks: Masks | None = None
    min_batch: int = 1
    weighs_by_rows: bool = True
    sent_log: Path | None = None
    place: int = 0
    is_honest: bool = True

    def brief(self, briefing: Briefing) -> None:
        if self.masks is not None:
            self.masks.agree(briefing)
        if self.runtime is not None:
            self.runtime.brief(dataclasses.replace(briefing, offers=()))

    def reply(self, call: Call) -> Reply:
        """After one refusal, a site answers nothing more."""
        try:
            reply = self._permitted_reply(call)
        except RefusedError as error:
            self.refusal, reply = error, Refusal(error.key, error.reason)
        if self.sent_log is not None:
            append_line(self.sent_log, _entry(call, reply))
        return reply

    def delay(self, call: Call) -> float:
        return self.runtime.delay(call) if self.runtime else 0.0

    def flush(self, exchange: int) -> None:
        if self.runtime is not None:
            self.runtime.flush(exchange)

    @property
    def request_bytes(self) -> int:
        return self.runtime.request_bytes if self.runtime else 0

    def _permitted_reply(self, call: Call) -> Reply:
        if self.refusal is not None:
            raise self.refusal
        assert self.runtime is not None
        self._check_overflows()
        if call.request.reveals is None:
            raise RefusedError("reveals", f"{type(call.request).__name__} does not declare it")
        if 0 < call.batch_size < self.min_batch:
            raise RefusedError("min_batch", f"it takes no minibatch under {self.min_batch:,} rows")
        if isinstance(call.request, OfferKey):
            if self.masks is None:
                raise RefusedError("secure_group", "its kit is in no group")
            return self.masks.offer()
        reply = self.runtime.reply(call, self.place)
        if self.masks is not None and isinstance(reply, Answer) and reply.vectors:
            reply = self._masked(call, reply, self.masks)
        if self.masks is not None and isinstance(reply, Overflow):
            self.masks.count_overflow(call)
            self._check_overflows()
        return reply

    def _check_overflows(self) -> None:
        """Past the limit all is refused, or each refusal would tell what an overflow does."""
        if self.masks is not None and self.masks.overflows > MAX_OVERFLOWS:
            log.error("To allow more overflows, delete their lines from %s.", self.masks.log)
            raise RefusedError("secure_group", "it has overflowed too often")

    def _masked(self, call: Call, answer: Answer, masks: Masks) -> Reply:
        """The site sets its own weight. A coordinator could give all but one member none."""
        if answer.vectors[0].dtype.kind != "f":
            raise ProtocolError("a request in bfloat16, which secure sums do not take")
        is_count = any(part.is_count for part in call.request.parts)
        weight = self._rows if self.weighs_by_rows and not is_count else 1
        vector = np.concatenate(answer.vectors) if answer.vectors[1:] else answer.vectors[0]
        limit = largest_term(len(masks.group)) / weight
        if self.is_honest and max(vector.max(), -vector.min()) >= limit:
            log.error("A reply is over %.3g, the most that a secure sum can hold.", limit)
            return Overflow()
        masks.add(call, numbers := to_ring(vector, weight))
        bounds = pairwise(accumulate(map(len, answer.vectors), initial=0))
        return Answer(cast(tuple[Vector, ...], tuple(numbers[start:end] for start, end in bounds)))

    @cached_property
    def _rows(self) -> int:
        assert self.runtime is not None
        return self.runtime.profile.rows


def _entry(call: Call, reply: Reply) -> dict[str, object]:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"format": 1, "time": time, "exchange": call.exchange}
    entry |= {"request": type(call.request).__name__, "reply": type(reply).__name__}
    if isinstance(reply, Profile | Refusal):
        return entry | {"content": dataclasses.asdict(reply)}
    if isinstance(reply, Answer):
        masked = any(vector.dtype == RING for vector in reply.vectors)
        entry |= {"numbers": sum(map(len, reply.vectors)), "masked": masked}
    return entry | {"reveals": call.request.reveals}
