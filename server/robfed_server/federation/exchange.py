"""Stage 2: sends one numbered request, and returns whatever comes back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from robfed_common.protocol.bfloat16 import from_bfloat16, to_bfloat16
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.messages import Call
from robfed_common.protocol.operation import Operation
from robfed_server.transport.base import Cohort, Transport


class Exchanges:
    """The stage that numbers and sends requests.

    `count` is the number of the latest exchange. `durable` is the last exchange that a written
    checkpoint covers. `checkpoint` is the last that one will cover, once it is written.
    """

    def __init__(self, transport: Transport, *, bfloat16: bool, batch_size: int = 0) -> None:
        self.count = self.durable = self.checkpoint = self.round = 0
        self._transport, self._bfloat16, self._batch_size = transport, bfloat16, batch_size

    def send(self, request: Operation, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        """Sends the request as the next exchange, and returns the unchecked replies by sender."""
        self.count += 1
        call = Call(self.count, self.durable, request, self.round)
        if self._batch_size and request.is_training:
            call = replace(call, batch_size=self._batch_size, checkpoint=self.checkpoint)
        return self._transport.exchange(call, cohort, reply_bytes)

    def ask(self, request: Operation, cohort: Cohort, sizes: Dimensions) -> Mapping[str, object]:
        """Sends a request that is answered with vectors, in bfloat16 if that is configured."""
        reply_bytes = sum(request.reply_sizes(sizes).values()) * sizes.dtype.itemsize
        if not self._bfloat16:
            return self.send(request, cohort, reply_bytes)
        arrived = self.send(to_bfloat16(request), cohort, reply_bytes)
        return {name: from_bfloat16(reply, sizes.dtype) for name, reply in arrived.items()}

    @contextmanager
    def wound_back(self) -> Iterator[None]:
        """Numbers the exchanges on from the last checkpoint, so that clients answer as of then."""
        later, self.count = self.count - self.durable, self.durable
        try:
            yield
        finally:
            self.count += later

    def save(self) -> int:
        return self.count

    def restore(self, saved: int) -> None:
        self.count = saved
