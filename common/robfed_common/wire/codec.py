"""Messages to and from protobuf frames, field by field of the same name.

A frame's vectors lie end to end in its `numbers`. That field is written first and by hand, which
is still plain protobuf, so that the receiver can use the numbers where they lie instead of copying
them twice.
"""

import dataclasses
from typing import Any, cast

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from robfed_common import messages
from robfed_common.arrays import Vector
from robfed_common.data.limits import MAX_COLUMNS
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.errors import InputError, ProtocolError
from robfed_common.messages import PROTOCOL_VERSION, FromClient, FromCoordinator
from robfed_common.wire.v1 import federation_pb2 as pb

# Parsing multiplies the size of many small fields, so what is not numbers has its own limit.
MAX_CLIENT_STRUCTURE = 4 * 2**20
MAX_COORDINATOR_STRUCTURE = 8 * 2**20  # a schema is wordier than a profile
MAX_REPEATS = MAX_COLUMNS

# `protocol`, then the tag of `numbers`. With a five-byte length, the numbers start 8-aligned.
_PREFIX = bytes([1 << 3, PROTOCOL_VERSION, 2 << 3 | 2])
_NUMBERS_START = len(_PREFIX) + 5

_DTYPES: dict[int, np.dtype[Any]] = {
    pb.PRECISION_FLOAT32: np.dtype("<f4"),
    pb.PRECISION_FLOAT64: np.dtype("<f8"),
}
_PRECISIONS: dict[np.dtype[Any], Any] = {dtype: precision for precision, dtype in _DTYPES.items()}
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*vars(messages).values(), Profile, ColumnProfile)
    if isinstance(kind, type) and kind.__name__ in pb.DESCRIPTOR.message_types_by_name
}


def encode_for_client(message: FromCoordinator) -> bytes:
    return _encode(message, pb.CoordinatorFrame(), MAX_COORDINATOR_STRUCTURE)


def encode_for_coordinator(message: FromClient) -> bytes:
    return _encode(message, pb.ClientFrame(), MAX_CLIENT_STRUCTURE)


def decode_from_coordinator(data: bytes) -> FromCoordinator:
    return cast(FromCoordinator, _decode(data, pb.CoordinatorFrame(), MAX_COORDINATOR_STRUCTURE))


def decode_from_client(data: bytes) -> FromClient:
    return cast(FromClient, _decode(data, pb.ClientFrame(), MAX_CLIENT_STRUCTURE))


def _encode(message: object, frame: pb.CoordinatorFrame | pb.ClientFrame, limit: int) -> bytes:
    vectors: list[Vector] = []
    _write(message, _chosen_field(frame, message), vectors)
    frame.precision = _PRECISIONS[vectors[0].dtype] if vectors else pb.PRECISION_FLOAT64
    numbers = [np.ascontiguousarray(vector, _DTYPES[frame.precision]).data for vector in vectors]
    size = sum(part.nbytes for part in numbers)
    length = bytes(size >> 7 * digit & 0x7F | (0x80 if digit < 4 else 0) for digit in range(5))
    structure = frame.SerializeToString()
    if len(structure) > limit:
        raise InputError(
            f"The names of the columns and categories take {len(structure):,} bytes to send, and "
            f"the limit is {limit:,}. Shorten them, or leave columns out with data.ignore."
        )
    return b"".join([_PREFIX, length, *numbers, structure])


def _chosen_field(parent: Any, value: object) -> Message:
    """The member of the parent's `oneof` that holds this type of value."""
    (choice,) = parent.DESCRIPTOR.oneofs
    name = next(f.name for f in choice.fields if f.message_type.name == type(value).__name__)
    return cast(Message, getattr(parent, name))


def _write(value: Any, target: Any, vectors: list[Vector]) -> None:
    if isinstance(value, np.ndarray):
        target.start, target.length = sum(map(len, vectors)), len(value)
        if len(value):
            vectors.append(value)
        return
    target.SetInParent()
    for field in dataclasses.fields(value):
        content = getattr(value, field.name)
        described = target.DESCRIPTOR.fields_by_name.get(field.name)
        if described is None:
            _write(content, _chosen_field(target, content), vectors)
        elif described.is_repeated and described.message_type:
            for item in content:
                _write(item, getattr(target, field.name).add(), vectors)
        elif described.is_repeated:
            getattr(target, field.name).extend(content)
        elif described.message_type:
            _write(content, getattr(target, field.name), vectors)
        else:
            setattr(target, field.name, content)


def _decode(data: bytes, frame: pb.CoordinatorFrame | pb.ClientFrame, limit: int) -> object:
    numbers, structure = _split(memoryview(data))
    if len(structure) > limit:
        raise ProtocolError(f"a message with over {limit:,} bytes beside its numbers")
    try:
        frame.ParseFromString(bytes(structure))
    except DecodeError as error:
        raise ProtocolError("bytes that are not a robfed message") from error
    version = frame.protocol or (PROTOCOL_VERSION if len(structure) < len(data) else 0)
    if version != PROTOCOL_VERSION:
        raise ProtocolError(
            f"protocol version {version}, where version {PROTOCOL_VERSION} is spoken; "
            "install the same release of robfed on both ends"
        )
    raw = frame.numbers or numbers
    dtype = _DTYPES.get(frame.precision if raw else pb.PRECISION_FLOAT64)
    if dtype is None or len(raw) % dtype.itemsize:
        raise ProtocolError("numbers of no known precision")
    return _read_choice(frame, "body", np.require(np.frombuffer(raw, dtype), requirements="A"))


def _split(data: memoryview) -> tuple[memoryview, memoryview]:
    """The leading `numbers`, if the frame has them there, and the rest."""
    if data[: len(_PREFIX)] != _PREFIX:
        return data[:0], data
    size = 0
    for digit, byte in enumerate(data[len(_PREFIX) : _NUMBERS_START]):
        size |= (byte & 0x7F) << 7 * digit
        start = len(_PREFIX) + digit + 1
        if byte < 0x80 and start + size <= len(data):
            return data[start : start + size], data[start + size :]
    raise ProtocolError("a message that is cut short")


def _read_choice(source: Any, choice: str, numbers: Vector) -> object:
    chosen = source.WhichOneof(choice)
    if chosen is None:
        raise ProtocolError("a message of no known kind")
    return _read(getattr(source, chosen), numbers)


def _read(source: Any, numbers: Vector) -> object:
    if isinstance(source, pb.Span):
        if source.start + source.length > len(numbers):
            raise ProtocolError("a vector that runs past the end of its message")
        return numbers[source.start : source.start + source.length]
    kind = _CLASSES[source.DESCRIPTOR.name]
    values = {}
    for field in dataclasses.fields(kind):
        described: FieldDescriptor | None = source.DESCRIPTOR.fields_by_name.get(field.name)
        if described is None:
            values[field.name] = _read_choice(source, field.name, numbers)
            continue
        content = getattr(source, field.name)
        if described.is_repeated and len(content) > MAX_REPEATS:
            raise ProtocolError(f"a list of over {MAX_REPEATS:,} entries")
        if described.is_repeated and described.message_type:
            content = tuple(_read(item, numbers) for item in content)
        elif described.is_repeated:
            content = tuple(content)
        elif described.message_type:
            content = _read(content, numbers)
        values[field.name] = content
    return kind(**values)
