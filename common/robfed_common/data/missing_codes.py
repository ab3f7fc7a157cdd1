"""Finds numbers such as −999 that stand for a missing value: repeated, and apart from the rest."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Vector
from robfed_common.data.facts import MAX_CODES, MAX_MISSING_CODES, MIN_ROWS

# What code books use: 9, 98, 777, 999.9 and their negatives, and −1 to −9.
_USUAL = re.compile(r"-[1-9]|-?([7-9]|9+[5-9]|77+|88+|666+)(\.9+)?")
_NEIGHBOURS = 5
_ENOUGH_ROWS = 10

_Counts = NDArray[np.integer[Any]]


def missing_codes(values: Vector, counts: _Counts) -> list[int]:
    """Returns the places in `values` of the numbers that look like codes for a missing value.

    `values` are distinct and ascending.
    """
    if len(values) < 2 or _is_plain(values):
        return []
    places = np.arange(len(values))
    for _ in range(2):  # a code at one end widens the range by which the other end is judged
        places = places[_apart(values[places], counts[places]) :][::-1]
    found = np.setdiff1d(np.arange(len(values)), places).tolist()
    if _is_zero_apart(values[places], counts[places]):
        found.append(int(places[0]))
    return sorted(found)[:MAX_MISSING_CODES]


def _is_plain(values: Vector) -> bool:
    """Returns whether there is no usual code at either end, and no wide gap.

    This is a quick test that most columns pass.
    """
    low, high = values[0], values[-1]
    has_code = low == 0 or any(_USUAL.fullmatch(f"{end:.12g}") for end in (low, high))
    return not has_code and np.diff(values).max() < 0.75 * (high - low)


def _apart(values: Vector, counts: _Counts) -> int:
    """Returns how many of the first values are codes. `values` run from one end to the other."""
    sizes = range(min(MAX_MISSING_CODES, len(values) - 1), 0, -1)
    return next((size for size in sizes if _are_codes(values, counts, size)), 0)


def _are_codes(values: Vector, counts: _Counts, size: int) -> bool:
    codes, rest, rows = values[:size], values[size:], counts[:size].sum()
    if counts[size:].sum() < _ENOUGH_ROWS:
        return False
    gap, extent = abs(rest[0] - codes[-1]), abs(rest[-1] - rest[0])
    is_measured, is_common = len(rest) > MAX_CODES, rows >= MIN_ROWS
    is_outward = (codes * (codes - rest[0]) > 0).all()  # −9 below the rest, or 9 above
    if not (is_outward and all(_USUAL.fullmatch(f"{code:.12g}") for code in codes)):
        # Any other value must be far out. A column that is mostly 0 is ordinary.
        is_far = gap > (3 if is_common else 10) * extent
        return is_measured and is_far and 0 not in codes and (size == 1 or min(counts[:size]) > 1)
    if len(rest) == 1:
        return bool(abs(codes[-1]) >= 99 and gap > 10 * abs(rest[0]))
    if not is_common:
        return bool(gap > 3 * extent and abs(codes[-1]) > 9)
    if codes[-1] < 0 <= rest[0]:
        return is_measured or bool(gap >= 2)
    # A long tail has gaps too, but no cluster of rows beyond them.
    near = rest[:_NEIGHBOURS]
    is_heap = not is_measured or rows > 2 * counts[size:][:_NEIGHBOURS].mean()
    return bool(gap >= (1 if is_heap else 2) * np.ptp(near) and gap > 1.5 * min(abs(np.diff(near))))


def _is_zero_apart(values: Vector, counts: _Counts) -> bool:
    """Returns whether 0 looks like a missing code, as a blood pressure of 0 does.

    It must be in a minority of the rows, and far below all the other values.
    """
    if len(values) <= MAX_CODES or values[0] != 0 or not MIN_ROWS <= counts[0] < counts.sum() / 2:
        return False
    mean = np.average(values[1:], weights=counts[1:])
    deviation = np.sqrt(np.average((values[1:] - mean) ** 2, weights=counts[1:]))
    return bool(mean > 3 * deviation and values[1] > max(deviation, 3 * np.diff(values).min()))
