"""Keeps small counts and single scores out of a site's tally, and moves its scores little."""

import hashlib

import numpy as np

from robfed_common.arrays import Indices, Vector


def microaggregated(values: Vector, min_count: int) -> Vector:
    """Gives each run of `min_count` neighbours, or more at the end, its mean value."""
    if min_count == 1:
        return values
    runs = np.minimum(np.arange(len(values)) // min_count, max(len(values) // min_count - 1, 0))
    return np.asarray((np.bincount(runs, np.sort(values)) / np.bincount(runs))[runs])


def without_small_cells(confusion: Indices, min_count: int, seed: int) -> Indices:
    """Rounds each small cell to 0 or to `min_count`, with odds that keep its expected value.

    The largest cell of the row makes up the difference, so the row's total gives nothing back. With
    one `seed` for the same rows, asking again tells nothing new.
    """
    draws, rounded = np.random.default_rng(seed).random(confusion.shape), confusion.copy()
    for row, cell in np.argwhere((confusion > 0) & (confusion < min_count)):
        if cell != (largest := confusion[row].argmax()):
            both = rounded[row, cell] + rounded[row, largest]
            is_up = draws[row, cell] * min_count < confusion[row, cell] and both >= 2 * min_count
            rounded[row, [cell, largest]] = min_count * is_up, both - min_count * is_up
    return rounded
