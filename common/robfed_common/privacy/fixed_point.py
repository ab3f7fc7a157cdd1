"""Numbers in the ring of 64-bit integers, where masks hide them perfectly and sums are exact."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Vector

Ring: TypeAlias = NDArray[np.uint64]

RING = np.dtype("<u8")
RESOLUTION = 2.0**-30

# A block of this many numbers, 128 KiB, stays in the processor's cache between passes over it.
BLOCK = 2**14


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, length, BLOCK))


def largest_term(terms: int) -> float:
    """Returns how large each of `terms` numbers may be, for their sum not to wrap around."""
    return 2.0**62 * RESOLUTION / terms


def to_ring(vector: Vector, weight: float) -> Ring:
    """Converts `weight` times the vector to fixed point."""
    numbers = np.empty(len(vector), np.int64)
    with np.errstate(invalid="ignore"):  # an honest site has checked the range
        for block in blocks(len(vector)):
            scaled = vector[block].astype(np.float64)
            scaled *= weight / RESOLUTION
            numbers[block] = np.rint(scaled, out=scaled)
    return numbers.view(RING)


def from_ring(terms: Sequence[Ring], weight: float, dtype: DTypeLike) -> Vector:
    """Adds the terms in the ring, and returns their sum as floats, divided by `weight`."""
    first, *rest = terms
    vector = np.empty(len(first), dtype)
    for block in blocks(len(vector)):
        total = first[block].copy()
        for term in rest:
            total += term[block]
        vector[block] = total.view(np.int64) * (RESOLUTION / weight)
    return vector
