"""The one way out of a site. A connection sends only `Hello` and what `Gate.reply` returns."""

import dataclasses
import logging
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import cast

import numpy as np

from robfed_client.privacy.keyring import Keyring
from robfed_client.privacy.masking import Masks
from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.pool import Pool
from robfed_client.privacy.quota import Quota
from robfed_client.privacy.tally_masks import TallyMasks
from robfed_client.runtime import ClientRuntime
from robfed_common.arrays import Vector, is_usable
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.errors import ProtocolError
from robfed_common.files.storage import append_line
from robfed_common.privacy.fixed_point import RING, largest_term, to_ring
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Answer, Call, Overflow, Refusal, Reply
from robfed_common.protocol.operation import UnknownOperation
from robfed_common.protocol.pooled import MAX_NUMBERS, PARTNERS, DealSecret, PooledOperation, Query
from robfed_common.protocol.prime_field import LARGEST_TERM, from_floats
from robfed_common.tasks.operations import MaskedEvaluate
from robfed_common.text import printable

log = logging.getLogger("robfed")

# An overflow cannot be masked, so each tells the coordinator one bit about this site alone.
MAX_OVERFLOWS = 8


@dataclasses.dataclass
class Gate:
    """Refuses, masks and logs the replies that leave a site.

    `runtime` holds the rows, less what is withheld, and adds any noise. It is None if the site has
    refused the whole run, and `refusal` then says why.

    Masks cancel only among sites with the same `plan`. Otherwise a coordinator could give all but
    one of them a plan whose answers it knows.

    `place` and `is_honest` are for experiments, in which attackers that collude share a runtime.
    """

    runtime: ClientRuntime | None
    refusal: RefusedError | None = None
    keyring: Keyring | None = None
    masks: Masks | None = None
    pool: Pool | None = None
    quota: Quota | None = None
    weighs_by_rows: bool = True
    sent_log: Path | None = None
    plan: str = ""
    tallied_rows: str = ""
    place: int = 0
    is_honest: bool = True
    _tally_masks: TallyMasks | None = dataclasses.field(default=None, init=False)

    def brief(self, briefing: Briefing) -> None:
        """Prepares for a run. A refusal is kept, and is the reply to the next call."""
        try:
            if self.masks is not None:
                self.masks.agree(briefing, self.plan)
            elif self.keyring is not None:
                self._tally_masks = TallyMasks(self.keyring, briefing, self.plan, self.tallied_rows)
            if self.runtime is not None:
                self.runtime.brief(dataclasses.replace(briefing, offers=()))
        except RefusedError as error:
            self.refusal = self.refusal or error

    def reply(self, call: Call) -> Reply:
        """Returns the reply to a call, or a `Refusal`, and logs it if there is a `sent_log`.

        After one refusal, a site answers nothing more.
        """
        try:
            reply = self._permitted_reply(call)
        except RefusedError as error:
            reply = Refusal(error.key, error.reason)
            # Another site's bad key must not put this one out of a run that can do without it.
            is_optional = isinstance(call.request, PooledOperation | MaskedEvaluate)
            if not (is_optional and error.key == PARTNERS):
                self.refusal = error
        if self.sent_log is not None:
            append_line(self.sent_log, _entry(call, reply, self._is_alone(call)))
        return reply

    def delay(self, call: Call) -> float:
        return self.runtime.delay(call) if self.runtime else 0.0

    def flush(self, exchange: int) -> None:
        if self.runtime is not None:
            self.runtime.flush(exchange)

    @property
    def has_lost_state(self) -> bool:
        return self.is_honest and self.runtime is not None and self.runtime.has_lost_state

    @property
    def request_bytes(self) -> int:
        return self.runtime.request_bytes if self.runtime else 0

    def _permitted_reply(self, call: Call) -> Reply:
        if self.refusal is not None:
            raise self.refusal
        assert self.runtime is not None
        self._check_overflows()
        if isinstance(call.request, UnknownOperation):
            name = printable(call.request.name, 60)
            raise RefusedError("operation", f"it does not know the request {name}")
        if call.request.reveals is None:
            raise RefusedError("reveals", f"{type(call.request).__name__} does not declare it")
        if self.quota is not None:
            self.quota.admit(call)
        if isinstance(call.request, OfferKey):
            assert self.keyring is not None
            return self.keyring.offer()
        if isinstance(call.request, PooledOperation):
            reply = self._pooled(call, call.request)
        else:
            masks, reply = self._masks_for(call), self.runtime.reply(call, self.place)
            if isinstance(reply, Answer) and self.quota and not self.quota.allowance.losses:
                reply = Answer(reply.vectors)
            if masks is not None and isinstance(reply, Answer) and reply.vectors:
                reply = self._masked(call, reply, masks)
        if self.masks is not None and isinstance(reply, Overflow):
            self.masks.count_overflow(call)
            self._check_overflows()
        return reply

    def _masks_for(self, call: Call) -> Masks | TallyMasks | None:
        if self.masks is not None or not isinstance(call.request, MaskedEvaluate):
            return self.masks
        if self._tally_masks is None:
            raise ProtocolError("a request ahead of the briefing")
        return self._tally_masks

    def _is_alone(self, call: Call) -> bool:
        alone = call.request.seating.alone if isinstance(call.request, PooledOperation) else ()
        return self.keyring is not None and self.keyring.name in alone

    def _check_overflows(self) -> None:
        """Raises `RefusedError` once the site has overflowed too often under secure sums.

        Every request is then refused. Otherwise each refusal would reveal as much as an overflow.
        """
        if self.masks is not None and self.masks.overflows > MAX_OVERFLOWS:
            log.error("To allow more overflows, delete their lines from %s.", self.masks.log)
            raise RefusedError("secure_group", "it has overflowed too often")

    def _masked(self, call: Call, answer: Answer, masks: Masks | TallyMasks) -> Reply:
        """Weights an answer, converts it to fixed point and masks it.

        The site sets its own weight, because a coordinator could give every member but one a weight
        of zero.
        """
        if answer.vectors[0].dtype.kind != "f":
            raise ProtocolError("a request in bfloat16, which secure sums do not take")
        is_count = any(part.is_count for part in call.request.parts)
        weight = self._rows if self.weighs_by_rows and not is_count else 1
        vector = np.concatenate(answer.vectors) if answer.vectors[1:] else answer.vectors[0]
        limit = largest_term(len(masks.group)) / weight
        if self.is_honest and max(vector.max(), -vector.min()) >= limit:
            log.error("A reply is over %.3g, the most that a secure sum can hold.", limit)
            return Overflow()
        if len(answer.losses):  # a loss that the sum cannot hold counts as unknown
            vector = np.append(vector, answer.losses * (np.abs(answer.losses).max() < limit))
        masks.add(call, numbers := to_ring(vector, weight))
        ends = list(accumulate(map(len, answer.vectors)))
        *parts, losses = cast(list[Vector], np.split(numbers, ends))
        return Answer(tuple(parts), losses)

    def _pooled(self, call: Call, request: PooledOperation) -> Reply:
        """Returns this site's masked part of a total, or its own figures if they may leave."""
        assert self.pool is not None
        assert self.runtime is not None
        held, party = self.runtime.holding(request), self.pool.party(request.seating)
        if party is None:
            return Answer(())
        if isinstance(request, DealSecret):
            return Answer((cast(Vector, self.pool.deal(request.seating, party)),))
        if not party.offers and request.exposes(held):
            raise RefusedError("min_count", "its own figures would show a few of its rows")
        if isinstance(request, Query):
            if request.size > MAX_NUMBERS:
                raise ProtocolError(f"a request for {request.size:,} numbers")
            seat = self.pool.seat(call, request, party, self._min_count)
            numbers = request.numbers(held, seat)
        else:
            reply = self.runtime.reply(call, self.place)
            if not isinstance(reply, Answer) or not all(map(is_usable, reply.vectors)):
                return reply  # an overflow, or an attacker's malformed answer
            vector = self._rows * np.concatenate(reply.vectors, dtype=float)
            if self.is_honest and np.abs(vector).max() >= LARGEST_TERM:
                return Overflow()
            numbers = from_floats(vector)
        terms = self.plan.encode()
        terms += b"" if request.works_on is Shard else self.runtime.schema.encode()
        return Answer((cast(Vector, self.pool.masked(call, party, numbers, terms)),))

    @cached_property
    def _min_count(self) -> int:
        assert self.runtime is not None
        return self.runtime.profile.min_count

    @cached_property
    def _rows(self) -> int:
        assert self.runtime is not None
        return self.runtime.rows


def _entry(call: Call, reply: Reply, is_alone: bool) -> dict[str, object]:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"format": 1, "time": time, "exchange": call.exchange}
    entry |= {"request": type(call.request).__name__, "reply": type(reply).__name__}
    if isinstance(reply, Profile | Refusal):
        return entry | {"content": dataclasses.asdict(reply)}
    if isinstance(reply, Answer):
        masked = not is_alone and any(vector.dtype == RING for vector in reply.vectors)
        entry |= {"numbers": sum(map(len, reply.vectors)), "masked": masked}
        entry |= {"with_losses": True} if len(reply.losses) else {}
    return entry | {"reveals": call.request.reveals}
