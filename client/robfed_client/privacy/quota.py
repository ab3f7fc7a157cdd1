"""Holds a coordinator to the requests that the accepted plan calls for."""

import secrets
from collections import Counter

from cryptography.hazmat.primitives.poly1305 import Poly1305

from robfed_client.privacy.policy import RefusedError
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.allowance import Allowance
from robfed_common.protocol.messages import Call
from robfed_common.tasks.operations import Describe, Finish

# Every run has these, and asking again tells nothing new.
_ALWAYS = Describe, OfferKey, Finish

_TAG_KEY = secrets.token_bytes(32)


class Quota:
    """Counts requests against an allowance. One that is repeated counts at most twice.

    To hash every request would add a tenth to an exchange. So one with a new number is only
    counted, and hashing starts where the numbers go back, as they do on resuming.
    """

    def __init__(self, allowance: Allowance, min_batch: int = 1) -> None:
        self.allowance, self._min_batch = allowance, min_batch
        self._counts, self._tags = Counter[str](), set[bytes]()
        self._newest: Call | None = None
        self._limits: dict[type, dict[str, int]] = {}

    def admit(self, call: Call) -> None:
        """Counts the call, or raises `RefusedError`. The site's rows play no part in this."""
        kind, size = type(call.request), call.batch_size
        if 0 < size < self._min_batch:
            raise RefusedError("min_batch", f"it takes no minibatch under {self._min_batch:,} rows")
        if size and not self.allowance.takes_batch(size):
            raise RefusedError("allowance", f"its plan calls for no minibatch of {size:,} rows")
        if kind in _ALWAYS:
            return
        if kind not in self._limits:
            names = self.allowance.entries(kind)
            self._limits[kind] = {name: self.allowance.requests[name] for name in names}
        limits, newest = self._limits[kind], self._newest
        tag = None
        if newest is not None and call.exchange <= newest.exchange:
            self._tags.add(_tag(newest))
            if (tag := _tag(call)) in self._tags:
                return
        for name, limit in limits.items():
            if self._counts[name] < limit:
                self._counts[name] += 1
                if tag is None:
                    self._newest = call
                else:
                    self._tags.add(tag)
                return
        most = f"at most {sum(limits.values()):,}" if limits else "no"
        raise RefusedError("allowance", f"its plan calls for {most} {kind.__name__} requests")


def _tag(call: Call) -> bytes:
    """Returns a keyed hash of the call. No tag leaves the process, so one key serves for all."""
    tag = Poly1305(_TAG_KEY)
    tag.update(f"{type(call.request).__name__} {call.exchange} {call.batch_size}".encode())
    for piece in call.request.serialized():
        if len(piece):
            tag.update(memoryview(piece).cast("B"))
    return tag.finalize()
