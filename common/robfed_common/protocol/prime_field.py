"""Numbers modulo the prime 2^521 − 1, in which a study's sums are masked.

It holds any sum of floats between 1e-38 and 1e96 exactly, so no data need to fit a range. As it is
a field, a random multiple of a number shows only whether that is 0.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Vector

PRIME = 2**521 - 1
FRACTION_BITS = 180
LARGEST_TERM = 1e96

# On the wire, a number is this many little-endian 64-bit words.
WORDS = 9
WORD = np.dtype("<u8")
Words: TypeAlias = NDArray[np.uint64]

_BYTES = WORDS * WORD.itemsize


def to_words(numbers: Iterable[int]) -> Words:
    pieces = ((number % PRIME).to_bytes(_BYTES, "little") for number in numbers)
    return np.frombuffer(b"".join(pieces), WORD)


def from_words(words: Words) -> list[int]:
    return [int.from_bytes(each, "little") % PRIME for each in words.view(f"V{_BYTES}").tolist()]


def add_up(terms: Iterable[Words], count: int) -> list[int]:
    """Returns the sum of some vectors of `count` numbers."""
    # Half-words add up in NumPy with no carrying, which is then done once, into one more of them.
    halves = np.zeros((count, 2 * WORDS + 1), WORD)
    for term in terms:
        halves[:, :-1] += term.view("<u4").reshape(count, 2 * WORDS)
    for place in range(2 * WORDS):
        halves[:, place + 1] += halves[:, place] >> 32
    numbers = halves.astype("<u4").view(f"V{_BYTES + 4}").ravel().tolist()
    return [int.from_bytes(number, "little") % PRIME for number in numbers]


def divide(number: int, by: int) -> int:
    return number * pow(by, -1, PRIME) % PRIME


def from_floats(vector: Vector) -> list[int]:
    return [int(math.ldexp(value, FRACTION_BITS)) for value in vector.tolist()]


def to_floats(numbers: Iterable[int]) -> Vector:
    return np.array([math.ldexp(signed(number), -FRACTION_BITS) for number in numbers])


def from_fraction(value: Fraction) -> int:
    return round(value * (1 << FRACTION_BITS))


def to_fraction(number: int) -> Fraction:
    return Fraction(signed(number), 2**FRACTION_BITS)


def signed(number: int) -> int:
    return number - PRIME if number > PRIME // 2 else number
