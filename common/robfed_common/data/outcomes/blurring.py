"""Keeps small counts and single scores out of an unmasked tally, and moves its scores little.

The same rows always get the same draws, so asking again tells nothing new.
"""

import numpy as np
from numpy.random import Generator

from robfed_common.arrays import Indices, Vector


def in_runs(values: Vector, min_count: int, random: Generator) -> Vector:
    """Gives each run of `min_count` neighbours, or more at the end, one of its values at random.

    Their mean would narrow each label's scores, and so flatter the model.
    """
    if min_count == 1 or not len(values):
        return values
    runs = np.minimum(np.arange(len(values)) // min_count, max(len(values) // min_count - 1, 0))
    sizes = np.bincount(runs)
    return np.asarray(np.sort(values)[(sizes.cumsum() - 1 - random.integers(sizes))[runs]])


def without_small_labels(labels: Indices, min_count: int, random: Generator) -> Indices:
    """Returns the rows to count. A rare label's are repeated up to `min_count`, or left out.

    The odds keep the label's expected count. Always to leave it out would flatter the model.
    """
    counts = np.bincount(labels)
    kept = [np.flatnonzero(counts[labels] >= min_count)]
    for label in np.flatnonzero((counts > 0) & (counts < min_count)):
        if random.random() * min_count < counts[label]:
            kept.append(np.resize(np.flatnonzero(labels == label), min_count))
    return np.concatenate(kept)


def without_small_cells(confusion: Indices, min_count: int, random: Generator) -> Indices:
    """Moves counts within each row until none is small, with odds that keep each expected value."""
    rounded = confusion.copy()
    for row, own in zip(rounded, random.spawn(len(rounded)), strict=True):
        while len(cells := np.flatnonzero(row)) > 1 and row[cells].min() < min_count:
            pair = cells[row[cells].argsort(kind="stable")[:2]]
            least, both = row[pair[0]], row[pair].sum()
            raised = min_count if both >= 2 * min_count else both
            kept = raised * (own.random() * raised < least)
            row[pair] = kept, both - kept
    return rounded
