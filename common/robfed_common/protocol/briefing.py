"""What the coordinator tells every client before the first round, and the sizes that follow."""

from dataclasses import dataclass
from typing import Self
import numpy as np
from pydantic import ValidationError
from robfed_common.arrays import Indices, Vector
from robfed_common.training.settings import MAX_MODEL_SIZE, Task
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError, ProtocolError
from robfed_common.training.problems.base import Problem
from robfed_common.training.problems.linear import LinearStructure



@dataclass(frozen=True)
class Slot:
    """Where a client's rows start, in a shared x that has an entry for every row."""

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
    """What was agreed. It precedes the first request that needs it, on every stream."""

    run: str
    schema: str
    total_rows: int
    slots: tuple[Slot, ...]
    offers: tuple[KeyOffer, ...] = ()


@dataclass(frozen=True)
class Dimensions:
    """The sizes that every message of a run must have."""

    model: int
    outer: int
    tally: int
    dtype: np.dtype[np.floating]
    statistics: int = 0  # of the model's last entries
