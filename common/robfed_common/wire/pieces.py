"""Splits a long frame into pieces for sending, and joins them again.

gRPC copies a message once for each stream that it goes out on, and buffers the whole of one that
comes in. With pieces, the coordinator holds no copy of a request, and each reply once.
"""

from collections.abc import Awaitable, Callable, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import PROTOCOL_VERSION
from robfed_common.wire import codec
from robfed_common.wire.v1 import federation_pb2 as pb

LONGEST_WHOLE = 2**22
PIECE = 2**20

_LONGEST_NOTICE = 16
_LONGEST_SKIPPED = 2**26


def split(*buffers: codec.Bytes) -> Iterator[bytes]:
    """Yields the messages that carry the frame in `buffers`: itself, or a notice and its pieces."""
    if (size := sum(map(len, buffers))) <= LONGEST_WHOLE:
        yield b"".join(buffers)
        return
    # Both kinds of frame have these fields under the same numbers.
    yield pb.ClientFrame(protocol=PROTOCOL_VERSION, bytes_to_follow=size).SerializeToString()
    piece, room = list[memoryview](), PIECE
    for buffer in buffers:
        rest = memoryview(buffer)
        while len(rest) >= room:
            yield codec.wrap(*piece, rest[:room])
            piece, room, rest = [], PIECE, rest[room:]
        piece.append(rest)
        room -= len(rest)
    if room < PIECE:
        yield codec.wrap(*piece)


def announced(message: bytes) -> int:
    """Returns the length of the frame that follows in pieces, or 0 if this is no notice."""
    try:
        is_short = len(message) <= _LONGEST_NOTICE
        return pb.ClientFrame.FromString(message).bytes_to_follow if is_short else 0
    except DecodeError:
        return 0


async def join(size: int, read: Callable[[], Awaitable[object]]) -> memoryview | None:
    """Reads a frame's pieces, and returns the frame, or None if the stream ends first.

    The caller must have bounded `size`.
    """
    frame = np.empty(size, np.uint8).data  # NumPy asks for huge pages, which fault in far faster
    for start in range(0, size, PIECE):
        message = await read()
        if not isinstance(message, bytes):
            return None
        piece, place = codec.unwrap(message), frame[start : start + PIECE]
        if len(piece) != len(place):
            raise ProtocolError(f"a piece of {len(piece):,} bytes where {len(place):,} were due")
        place[:] = piece
    return frame


async def skip(size: int, read: Callable[[], Awaitable[object]]) -> bool:
    """Reads past a refused frame, if it is not too long. Returns whether the stream can go on.

    A sender that is cut off while it writes never learns how the run ended.
    """
    if size > _LONGEST_SKIPPED:
        return False
    for _ in range(0, size, PIECE):
        if not isinstance(await read(), bytes):
            return False
    return True
