"""Requests whose replies are masked, so that the coordinator reads only each party's total.

A request carries all the keys that it needs, so a site that restarts can answer the next one.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypeAlias

from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions, KeyOffer
from robfed_common.protocol.operation import Operation, operation

# Takes a label and a count, and gives random numbers that the whole party shares, and nobody else.
Blinds: TypeAlias = Callable[[str, int], list[int]]

MAX_NUMBERS = 500_000  # in one reply
SEALED_BYTES = 40

# The key of a refusal to mask with some party. The site still answers alone, or in another.
PARTNERS = "partners"

# A site masks with so many on each side of it, in a ring (Bell et al., 2020), so that its masks do
# not grow with the federation. All of them must collude with the coordinator to unmask it.
NEIGHBOURS = 8


def neighbours(ring: Sequence[str], at: int) -> set[str]:
    """Returns the sites with which the one at this place in the ring masks."""
    steps = range(-NEIGHBOURS, NEIGHBOURS + 1)
    return {ring[(at + step) % len(ring)] for step in steps} - {ring[at]}


@dataclass(frozen=True)
class Party:
    """Sites whose masks cancel. The first has `sealed` one secret for each of the others."""

    offers: tuple[KeyOffer, ...]
    sealed: bytes = b""

    @cached_property
    def names(self) -> list[str]:
        return [offer.name for offer in self.offers]


@dataclass(frozen=True)
class Seating:
    """Who answers in which party, and who answers `alone`, unmasked. Others send nothing."""

    run: str = ""
    parties: tuple[Party, ...] = ()
    alone: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(repr(self).encode()).digest()


@dataclass(frozen=True, eq=False)
class PooledOperation(Operation):
    """A request whose reply is one vector in the prime field. `compute` gives it as floats."""

    is_training = False

    seating: Seating = field(default=Seating(), kw_only=True)

    def exposes(self, held: Any) -> bool:
        """Returns whether a site's own answer would show a few of its rows."""
        return False

    def serialized(self) -> Iterator[bytes | memoryview]:
        yield self.digest

    @cached_property
    def digest(self) -> bytes:
        """A hash of the request, by which its quota, its blinds and its masks all go."""
        digest = hashlib.sha256(self.seating.digest + type(self).__name__.encode() + b" ")
        for value in (getattr(self, each.name) for each in fields(self)[1:]):
            piece = value.tobytes() if hasattr(value, "tobytes") else repr(value).encode()
            digest.update(b"%d:" % len(piece) + piece)
        return digest.digest()

    def check(self, dimensions: Dimensions) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Query(PooledOperation):
    """A pooled request whose reply is whole numbers.

    If it `works_on` a `Shard`, it needs no briefing.
    """

    @property
    def size(self) -> int:
        """How many numbers a reply has."""
        raise NotImplementedError

    def numbers(self, held: Any, site: "Seat") -> list[int]:
        raise NotImplementedError


@dataclass(frozen=True)
class Seat:
    """A site's place in its party. `request` is a digest, from which blinds can be drawn."""

    name: str
    is_first: bool
    is_alone: bool
    partners: frozenset[str]
    request: str
    blinds: Blinds
    min_count: int

    def is_beside(self, left_out: Collection[str]) -> bool:
        """Returns whether the site counts. It is left out only together with its `partners`."""
        if len({name in left_out for name in (self.name, *self.partners)}) > 1:
            raise ProtocolError("a request about a part of its secure-sum group")
        return self.name not in left_out


@operation
class DealSecret(PooledOperation):
    """Asks the first site of each party to seal one secret for each of the others."""

    reveals = "a secret for the other sites, which only they can open"
