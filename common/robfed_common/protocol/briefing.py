"""What the coordinator tells every client before the first round, and the sizes that follow."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Slot:
    """The place where a client's rows start, in a shared x that has an entry for every row."""

    name: str
    start: int


@dataclass(frozen=True)
class KeyOffer:
    """A member's public key for secure sums, signed under its certificate."""

    name: str
    certificate: bytes
    public_key: bytes
    signature: bytes


@dataclass(frozen=True)
class Briefing:
    """The terms that were agreed for a run.

    On every stream, it precedes the first request that needs it.
    """

    run: str
    schema: str
    total_rows: int
    slots: tuple[Slot, ...]
    offers: tuple[KeyOffer, ...] = ()


@dataclass(frozen=True)
class Dimensions:
    """The sizes that every message of a run must have.

    `model` is the length of a flat model. For a model of named arrays, it is the most numbers that
    those may hold together. `statistics` counts a flat model's last entries that no step moves.
    `constants` counts the numbers that a saved model holds beside those, such as a baseline hazard.
    """

    model: int
    outer: int
    tally: int
    dtype: np.dtype[np.floating]
    statistics: int = 0
    constants: int = 0
