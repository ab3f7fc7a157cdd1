"""Messages to and from the bytes of a frame.

A frame's vectors lie end to end in its `numbers`. That field is written first and by hand, which
is still plain protobuf, so that the receiver can use the numbers where they lie instead of copying
them twice.
"""

from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from robfed_common.arrays import Vector
from robfed_common.errors import InputError, ProtocolError
from robfed_common.privacy.fixed_point import RING
from robfed_common.protocol.bfloat16 import BFLOAT16
from robfed_common.protocol.messages import PROTOCOL_VERSION, Answer, FromClient, FromCoordinator
from robfed_common.wire.fields import read_choice, write_choice
from robfed_common.wire.v1 import federation_pb2 as pb

Bytes = bytes | memoryview

# Parsing multiplies the size of many small fields, so what is not numbers has its own limit.
MAX_CLIENT_STRUCTURE = 4 * 2**20
MAX_COORDINATOR_STRUCTURE = 8 * 2**20  # a schema is wordier than a profile

# `protocol`, then the tag of `numbers`. With a five-byte length, the numbers start 8-aligned.
_PREFIX = bytes([1 << 3, PROTOCOL_VERSION, 2 << 3 | 2])
_HEAD_BYTES = len(_PREFIX) + 5
# A placeholder for the leading numbers; its length is odd, so it cannot be real numbers.
_LEADING = b"leading"
# No usual answer has more bytes beside its numbers.
_SHORT_STRUCTURE = 128

_DTYPES: dict[int, np.dtype[Any]] = {
    pb.PRECISION_FLOAT32: np.dtype("<f4"),
    pb.PRECISION_FLOAT64: np.dtype("<f8"),
    pb.PRECISION_BFLOAT16: BFLOAT16,
    pb.PRECISION_RING64: RING,
}
_PRECISIONS: dict[np.dtype[Any], Any] = {dtype: precision for precision, dtype in _DTYPES.items()}


def encode_for_client(message: FromCoordinator) -> bytes:
    return b"".join(buffers_for_client(message))


def encode_for_coordinator(message: FromClient) -> bytes:
    return b"".join(buffers_for_coordinator(message))


def buffers_for_client(message: FromCoordinator) -> list[Bytes]:
    """Returns a frame as the buffers that make it up, so that no vector is copied."""
    return _buffers(*_encode(message, pb.CoordinatorFrame(), MAX_COORDINATOR_STRUCTURE))


def buffers_for_coordinator(message: FromClient) -> list[Bytes]:
    if isinstance(message, Answer) and message.vectors and len(message.vectors[0]):
        vectors = [*message.vectors, message.losses]
        return _buffers(vectors, _answer_structure(vectors[0].dtype, *map(len, vectors)))
    return _buffers(*_encode(message, pb.ClientFrame(), MAX_CLIENT_STRUCTURE))


def decode_from_coordinator(data: Bytes) -> FromCoordinator:
    message: FromCoordinator = _decode(data, pb.CoordinatorFrame(), MAX_COORDINATOR_STRUCTURE)
    return message


def decode_from_client(data: Bytes) -> FromClient:
    start, end = _extent(bytes(data[:_HEAD_BYTES]))
    is_short = start == _HEAD_BYTES and 0 < len(data) - end <= _SHORT_STRUCTURE
    if is_short and (layout := _answer_layout(bytes(data[end:]), end - start)):
        dtype, count, spans = layout
        numbers = np.frombuffer(memoryview(data).toreadonly(), dtype, count, start)
        if numbers.flags.aligned:
            *vectors, losses = map(numbers.__getitem__, spans)
            return Answer(tuple(vectors), losses)
    message: FromClient = _decode(data, pb.ClientFrame(), MAX_CLIENT_STRUCTURE)
    return message


@lru_cache
def _answer_structure(dtype: np.dtype[Any], *lengths: int) -> bytes:
    """Returns what follows an answer's numbers, which is the same in round after round."""
    *vectors, losses = (np.broadcast_to(np.zeros((), dtype), length) for length in lengths)
    return _encode(Answer(tuple(vectors), losses), pb.ClientFrame(), MAX_CLIENT_STRUCTURE)[1]


@lru_cache
def _answer_layout(structure: bytes, size: int) -> tuple[np.dtype[Any], int, list[slice]] | None:
    """Undoes `_answer_structure`, for an answer with `size` bytes of numbers.

    Returns their type, their count and each vector's place, or None for any other structure.
    """
    try:
        frame = pb.ClientFrame.FromString(structure)
    except DecodeError:
        return None
    lengths = [span.length for span in (*frame.answer.vectors, frame.answer.losses)]
    dtype = _DTYPES.get(frame.precision)
    if dtype is None or size != dtype.itemsize * sum(lengths):
        return None
    if structure != _answer_structure(dtype, *lengths):
        return None
    return dtype, sum(lengths), list(starmap(slice, pairwise(accumulate(lengths, initial=0))))


def wrap(*buffers: Bytes) -> bytes:
    """Returns a frame with nothing but these bytes as its `numbers`."""
    return b"".join([_head(sum(map(len, buffers))), *buffers])


def unwrap(data: bytes) -> memoryview:
    """Returns the bytes that `wrap` framed, without copying them."""
    start, end = _extent(data[:_HEAD_BYTES])
    if end != len(data):
        raise ProtocolError("a whole message where a piece was due")
    return memoryview(data)[start:]


def _encode(
    message: object, frame: pb.CoordinatorFrame | pb.ClientFrame, limit: int
) -> tuple[list[Vector], bytes]:
    """Returns a message's vectors, and the bytes of all else."""
    vectors: list[Vector] = []
    write_choice(message, frame, vectors)
    frame.precision = _PRECISIONS[vectors[0].dtype if vectors else np.dtype(float)]
    structure = frame.SerializeToString()
    if len(structure) > limit:
        raise InputError(
            f"The names of the columns and categories take {len(structure):,} bytes to send, and "
            f"the limit is {limit:,}. Shorten them, or leave columns out with data.ignore."
        )
    return vectors, structure


def _buffers(vectors: list[Vector], structure: bytes) -> list[Bytes]:
    numbers = [np.ascontiguousarray(v, vectors[0].dtype).data.cast("B") for v in vectors if len(v)]
    return [_head(sum(map(len, numbers))), *numbers, structure]


def _decode(data: Bytes, frame: pb.CoordinatorFrame | pb.ClientFrame, limit: int) -> Any:
    start, end = _extent(bytes(data[:_HEAD_BYTES]))
    if end > len(data):
        raise ProtocolError("a message that is cut short")
    if len(data) - end > limit:
        raise ProtocolError(f"a message with over {limit:,} bytes beside its numbers")
    if end:  # as in protobuf, a later occurrence of either field replaces these values
        frame.protocol, frame.numbers = PROTOCOL_VERSION, _LEADING
    try:
        frame.MergeFromString(bytes(data[end:]))
    except DecodeError as error:
        raise ProtocolError("bytes that are not a robfed message") from error
    if frame.protocol != PROTOCOL_VERSION:
        raise ProtocolError(
            f"protocol version {frame.protocol}, where version {PROTOCOL_VERSION} is spoken; "
            "install the same release of robfed on both ends"
        )
    raw = memoryview(data).toreadonly()[start:end] if frame.numbers == _LEADING else frame.numbers
    dtype = _DTYPES.get(frame.precision if raw else pb.PRECISION_FLOAT64)
    if dtype is None or len(raw) % dtype.itemsize:
        raise ProtocolError("numbers of no known precision")
    numbers = np.frombuffer(raw, dtype)
    return read_choice(frame, "body", numbers if numbers.flags.aligned else numbers.copy())


@lru_cache
def _head(size: int) -> bytes:
    """Returns the header that goes ahead of `size` bytes of numbers."""
    return _PREFIX + bytes(size >> 7 * at & 0x7F | (0x80 if at < 4 else 0) for at in range(5))


@lru_cache
def _extent(head: bytes) -> tuple[int, int]:
    """Returns where the numbers start and end, or (0, 0) if the frame does not lead with them."""
    if not head.startswith(_PREFIX):
        return 0, 0
    size = 0
    for at, byte in enumerate(head[len(_PREFIX) :]):
        size |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            start = len(_PREFIX) + at + 1
            return start, start + size
    raise ProtocolError("a message that is cut short")
