"""Messages of every kind, and seeded ways to garble them."""

import dataclasses
from typing import get_args, get_origin

import numpy as np

from robfed_common.catalogue import OPERATIONS
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.protocol import messages
from robfed_common.protocol.briefing import Briefing, Slot
from robfed_common.protocol.named_arrays import PackedModel, pack

REQUESTS = list(OPERATIONS.values())

PROFILE = Profile(
    rows=5,
    validation_rows=2,
    classes=("yes", "nö"),
    class_counts=(3, 2),
    width=0,
    columns=(
        ColumnProfile("age", True, 5, 41.5, 3.25, ()),
        ColumnProfile("town", False, 4, 0.0, 0.0, ("Åre", "東京")),
    ),
)


def request_of(kind, vector, number):
    """`vector` and `number` each make a field's value from its name."""

    def value(name, form):
        if form == PackedModel:
            return pack({"parameters": vector("model"), "outer": vector("outer")})
        if form in (bool, int, float):
            return form(number(name))
        if form in (str, bytes):
            return name if form is str else name.encode()
        if get_origin(form) is tuple:
            return (value(name, get_args(form)[0]),)
        return built(form) if dataclasses.is_dataclass(form) else vector(name)

    def built(form):
        return form(**{f.name: value(f.name, f.type) for f in dataclasses.fields(form)})

    return built(kind)


def from_coordinator(dtype=np.float64):
    random = np.random.default_rng(0)

    def vector(name):
        return random.normal(size=0 if name == "outer" else 7).astype(dtype)

    calls = [messages.Call(9, 4, request_of(kind, vector, len)) for kind in REQUESTS]
    briefing = Briefing("ab12cd34", "{}", 2**40, (Slot("a", 0),))
    return [*calls, briefing, messages.Farewell(""), messages.Farewell("it failed")]


def from_client(dtype=np.float64):
    vectors = np.array([np.nan, -0.0, np.inf], dtype), np.arange(40, dtype=dtype)
    answers = [messages.Answer(()), messages.Answer(vectors)]
    return [messages.Hello("a", "hash"), PROFILE, messages.Overflow(), *answers]


def garbled(frames, random):
    """One of the frames, after a few flips, cuts, insertions and splices."""
    data = bytearray(random.choice(frames))
    for _ in range(random.randint(1, 3)):
        # The structure is at the two ends; between them are only numbers.
        at = random.choice([random.randrange(10), len(data) - random.randrange(40)])
        at, other = min(max(at, 0), len(data)), random.choice(frames)
        data[at : at + random.choice([0, 1, 1, 1, 3, 1000])] = random.choice(
            [
                b"",
                random.randbytes(1),
                bytes([random.randrange(64)]),
                b"\xff" * random.randrange(11) + b"\x01",
                other[-random.randrange(1, 40) :],
            ]
        )
    return bytes(data)
