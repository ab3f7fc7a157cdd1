"""Holds a coordinator to the requests that the accepted plan calls for."""

import secrets
from collections import defaultdict
from functools import lru_cache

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
    """Counts requests against an allowance. One that is repeated, as on resuming, counts once."""

    def __init__(self, allowance: Allowance, min_batch: int = 1) -> None:
        self.allowance, self._min_batch = allowance, min_batch
        self._asked: defaultdict[str, set[bytes]] = defaultdict(set)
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
        limits, tag = self._limits[kind], _tag(call)
        if any(tag in self._asked[name] for name in limits):
            return
        for name, limit in limits.items():
            if len(self._asked[name]) < limit:
                self._asked[name].add(tag)
                return
        most = f"at most {sum(limits.values()):,}" if limits else "no"
        raise RefusedError("allowance", f"its plan calls for {most} {kind.__name__} requests")


@lru_cache(1)  # the clients of one process share each call
def _tag(call: Call) -> bytes:
    """Returns a keyed hash of the call. No tag leaves the process, so one key serves for all."""
    tag = Poly1305(_TAG_KEY)
    tag.update(f"{type(call.request).__name__} {call.exchange} {call.batch_size}".encode())
    for piece in call.request.serialized():
        if len(piece):
            tag.update(memoryview(piece).cast("B"))
    return tag.finalize()
