"""Messages to and from protobuf's, field by field of the same name. A vector is a `Span`."""

import dataclasses
from functools import cache
from typing import Any, Literal, cast, get_type_hints

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.catalogue import OPERATIONS
from robfed_common.data.limits import MAX_COLUMNS
from robfed_common.data.profile import ColumnProfile
from robfed_common.errors import ProtocolError
from robfed_common.protocol import messages
from robfed_common.protocol.briefing import Slot
from robfed_common.protocol.named_arrays import NamedArray
from robfed_common.protocol.operation import UnknownOperation
from robfed_common.protocol.pooled import Party, Seating
from robfed_common.studies.census import RangeTest
from robfed_common.studies.local import Variant
from robfed_common.studies.operations import Intervals, Opening
from robfed_common.studies.quantiles import Probes
from robfed_common.studies.survey import Unnamed
from robfed_common.wire.v1 import federation_pb2 as pb

MAX_REPEATS = MAX_COLUMNS

Form = Literal["scalar", "scalars", "message", "messages", "choice"]

_PARTS = (
    *(Slot, ColumnProfile, NamedArray, Seating, Party),
    *(RangeTest, Unnamed, Opening, Intervals, Probes, Variant),
)

_CLASSES: dict[type, type] = {
    getattr(pb, kind.__name__): kind
    for kind in (*vars(messages).values(), *OPERATIONS.values(), *_PARTS)
    if isinstance(kind, type) and kind.__name__ in pb.DESCRIPTOR.message_types_by_name
}


def write_choice(value: object, parent: Any, vectors: list[Vector]) -> None:
    """Sets the member of the parent's `oneof` that fits. Vectors are added to `vectors`."""
    if member := _choices(parent.__class__).get(type(value).__name__):
        _write(value, getattr(parent, member), vectors)
    else:
        _write_extension(value, parent.extension, vectors)


def read_choice(parent: Any, choice: str, numbers: Vector) -> object:
    """Returns the message in the parent's `oneof`, with its vectors as views of `numbers`."""
    chosen = parent.WhichOneof(choice)
    if chosen is None:
        raise ProtocolError("a message of no known kind")
    return _read(getattr(parent, chosen), numbers)


def _write(value: Any, target: Any, vectors: list[Vector]) -> None:
    if isinstance(value, np.ndarray):
        target.start, target.length = sum(map(len, vectors)), len(value)
        if len(value):
            vectors.append(value)
        return
    target.SetInParent()
    for name, form in _forms(target.__class__):
        content = getattr(value, name)
        if form == "scalar":
            setattr(target, name, content)
        elif form == "scalars":
            getattr(target, name).extend(content)
        elif form == "message":
            _write(content, getattr(target, name), vectors)
        elif form == "messages":
            for item in content:
                _write(item, getattr(target, name).add(), vectors)
        else:
            write_choice(content, target, vectors)


def _read(source: Any, numbers: Vector) -> object:
    kind = source.__class__
    if kind is pb.Span:
        start = source.start
        if (end := start + source.length) > len(numbers):
            raise ProtocolError("a vector that runs past the end of its message")
        return numbers[start:end]
    if kind is pb.Extension:
        return _read_extension(source, numbers)
    values = {}
    for name, form in _forms(kind):
        if form == "choice":
            values[name] = read_choice(source, name, numbers)
            continue
        content = getattr(source, name)
        if form == "message":
            content = _read(content, numbers)
        elif form != "scalar":
            if len(content) > MAX_REPEATS:
                raise ProtocolError(f"a list of over {MAX_REPEATS:,} entries")
            items = content[:]  # far quicker than iterating
            content = tuple(items if form == "scalars" else [_read(i, numbers) for i in items])
        values[name] = content
    return _CLASSES[kind](**values)


def _write_extension(request: object, target: pb.Extension, vectors: list[Vector]) -> None:
    target.operation = type(request).__name__
    for name, form in _types(cast(Any, type(request))).items():
        if isinstance(value := getattr(request, name), np.ndarray):
            _write(value, target.vectors[name], vectors)
        elif form is int:
            target.integers[name] = value
        else:
            target.reals[name] = value


def _read_extension(source: pb.Extension, numbers: Vector) -> object:
    if (kind := OPERATIONS.get(source.operation)) is None:
        return UnknownOperation(source.operation)
    spans = {name: _read(span, numbers) for name, span in source.vectors.items()}
    given: dict[Any, dict[str, Any]] = {int: dict(source.integers), float: dict(source.reals)}
    try:
        return kind(
            *(given.get(form, spans)[name] for name, form in _types(cast(Any, kind)).items())
        )
    except KeyError as error:
        raise ProtocolError(f"a {kind.__name__} request with no {error}") from error


@cache
def _types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


@cache
def _forms(kind: Any) -> list[tuple[str, Form]]:
    """Returns the name and the form of each field of a message.

    The result is cached, since protobuf's descriptors are slow and this runs for every reply.
    """

    def form(field: Any) -> Form:
        if field is None:
            return "choice"
        if field.message_type:
            return "messages" if field.is_repeated else "message"
        return "scalars" if field.is_repeated else "scalar"

    names = (field.name for field in dataclasses.fields(_CLASSES[kind]))
    return [(name, form(kind.DESCRIPTOR.fields_by_name.get(name))) for name in names]


@cache
def _choices(kind: Any) -> dict[str, str]:
    (choice,) = kind.DESCRIPTOR.oneofs
    return {field.message_type.name: field.name for field in choice.fields}
