"""Messages to and from protobuf's, field by field of the same name. A vector is a `Span`."""

import dataclasses
from functools import cache
from typing import Any, Literal

import numpy as np

from robfed_common import messages
from robfed_common.arrays import Vector
from robfed_common.data.limits import MAX_COLUMNS
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.errors import ProtocolError
from robfed_common.wire.v1 import federation_pb2 as pb

MAX_REPEATS = MAX_COLUMNS

Form = Literal["scalar", "scalars", "message", "messages", "choice"]

_CLASSES: dict[type, type] = {
    getattr(pb, kind.__name__): kind
    for kind in (*vars(messages).values(), Profile, ColumnProfile)
    if isinstance(kind, type) and kind.__name__ in pb.DESCRIPTOR.message_types_by_name
}


def write_choice(value: object, parent: Any, vectors: list[Vector]) -> None:
    """Sets the member of the parent's `oneof` that fits. Vectors are added to `vectors`."""
    _write(value, getattr(parent, _choices(parent.__class__)[type(value).__name__]), vectors)


def read_choice(parent: Any, choice: str, numbers: Vector) -> object:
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
    values = []
    for name, form in _forms(kind):
        if form == "choice":
            values.append(read_choice(source, name, numbers))
            continue
        content = getattr(source, name)
        if form == "message":
            content = _read(content, numbers)
        elif form != "scalar":
            if len(content) > MAX_REPEATS:
                raise ProtocolError(f"a list of over {MAX_REPEATS:,} entries")
            items = content[:]  # far quicker than iterating
            content = tuple(items if form == "scalars" else [_read(i, numbers) for i in items])
        values.append(content)
    return _CLASSES[kind](*values)


@cache
def _forms(kind: Any) -> list[tuple[str, Form]]:
    """Looked up once, since protobuf's descriptors are slow and this runs for every reply."""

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
