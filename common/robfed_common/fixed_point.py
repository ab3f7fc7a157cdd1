"""Numbers in the ring of 64-bit integers, where masks hide them perfectly and sums are exact."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Vector

Ring: TypeAlias = NDArray[np.uint64]

RING = np.dtype("<u8")
RESOLUTION = 2.0**-30


def largest_term(terms: int) -> float:
    """The most that each of so many numbers may be, in size, for their sum not to wrap around."""
    return 2.0**62 * RESOLUTION / terms


def to_ring(vector: Vector, weight: float) -> Ring:
    scaled = np.multiply(vector, weight / RESOLUTION, dtype=np.float64)
    with np.errstate(invalid="ignore"):  # an honest site has checked the range
        return np.rint(scaled, out=scaled).astype(np.int64).view(RING)


def from_ring(total: Ring, weight: float, dtype: DTypeLike) -> Vector:
    return np.asarray(total.view(np.int64) * (RESOLUTION / weight), dtype)
