"""A member that speaks the protocol by hand."""

import queue
from contextlib import contextmanager

import grpc

from robfed_common.data.reading_hashes import reading_hashes
from robfed_common.protocol import messages
from robfed_common.wire import codec
from robfed_common.wire.channel import SERVICE
from robfed_common.wire.identity import Identity
from support.harness import (
    LOOPBACK,
    PATIENCE,
)

ROGUE = "client-01"


class Rogue:
    """Speaks through gRPC's blocking interface, and shares no connection code with our client."""

    def __init__(self, federation):
        self.federation = federation
        task = federation.config.task.fingerprint()
        reading = reading_hashes(federation.config.data)
        self.hello = codec.encode_for_coordinator(messages.Hello(ROGUE, task, reading=reading))

    def channel(self):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        credentials = Identity.load(self.federation.kit(ROGUE)).for_channel()
        return grpc.secure_channel(f"{LOOPBACK}:{self.federation.port}", credentials, options)

    def join(self, channel, frames, **options):
        method = channel.stream_stream(f"/{SERVICE}/Join")
        return method(iter(frames), wait_for_ready=True, timeout=PATIENCE, **options)

    def refusal(self, frame, **options):
        with self.channel() as channel:
            stream = self.join(channel, [frame], **options)
            return stream.code(), stream.details()

    @contextmanager
    def admitted(self):
        """Yields a way to send a frame, and the messages that arrive."""
        outbox = queue.Queue()
        outbox.put(self.hello)
        with self.channel() as channel:
            stream = self.join(channel, iter(outbox.get, None))
            try:
                yield outbox.put, map(codec.decode_from_coordinator, stream)
            finally:
                outbox.put(None)
