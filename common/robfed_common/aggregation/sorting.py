"""Sorts every column of a block at once, by Batcher's odd-even merge network.

A sort call for each short column is mostly overhead. A network compares whole rows instead, which
NumPy does with vector instructions.
"""

from functools import cache

import numpy as np

from robfed_common.arrays import Matrix, Vector

# With more rows, or shorter ones, sorting column by column is the faster way.
MAX_NETWORK_ROWS = 48
MIN_NETWORK_COLUMNS = 2000

Comparators = list[tuple[int, int]]


def trimmed_column_means(block: Matrix, trim: int) -> Vector:
    """Returns each column's mean without its `trim` least and greatest values: (n, d) -> (d,).

    A writable block may be overwritten.
    """
    count, width = block.shape
    kept = count - 2 * trim
    if count > MAX_NETWORK_ROWS or width < MIN_NETWORK_COLUMNS:
        columns = block.T.copy()
        columns.sort(axis=1)
        return columns[:, trim : count - trim] @ np.full(kept, 1 / kept, block.dtype)

    comparators, middle = _network(count, trim)
    rows, spare = list(np.require(block, requirements="W")), np.empty(width, block.dtype)
    for low, high in comparators:
        np.fmin(rows[low], rows[high], spare)
        np.fmax(rows[low], rows[high], rows[high])
        rows[low], spare = spare, rows[low]
    return np.asarray(sum(rows[wire] / kept for wire in middle))


@cache
def _network(count: int, trim: int) -> tuple[Comparators, list[int]]:
    """Returns the comparators that the middle ranks need, and the wires on which those end."""
    comparators: Comparators = []
    middle = _sort(list(range(count)), comparators)[trim : count - trim]
    wanted, needed = set(middle), []
    for pair in reversed(comparators):
        if not wanted.isdisjoint(pair):
            wanted.update(pair)
            needed.append(pair)
    return needed[::-1], middle


def _sort(wires: list[int], comparators: Comparators) -> list[int]:
    """Adds the comparators that sort these wires. Returns the wires from least to greatest."""
    if len(wires) == 1:
        return wires
    half = len(wires) // 2
    return _merge(_sort(wires[:half], comparators), _sort(wires[half:], comparators), comparators)


def _merge(left: list[int], right: list[int], comparators: Comparators) -> list[int]:
    if not left or not right:
        return left + right
    if len(left) == len(right) == 1:
        comparators.append((left[0], right[0]))
        return left + right
    least, *evens = _merge(left[::2], right[::2], comparators)
    odds = _merge(left[1::2], right[1::2], comparators)
    pairs = list(zip(odds, evens, strict=False))
    comparators += pairs
    unpaired = odds[len(pairs) :] + evens[len(pairs) :]
    return [least, *(wire for pair in pairs for wire in pair), *unpaired]
