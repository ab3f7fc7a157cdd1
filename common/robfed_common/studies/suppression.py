"""Statistical disclosure control. A count is small if it is above 0 and under `min_count`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Vector


def is_small(counts: Any, min_count: int) -> Any:
    return (counts > 0) & (counts < min_count)


def hidden_rows(table: NDArray[Any], min_count: int, hidden: Any = False) -> NDArray[np.bool_]:
    """Returns the rows to hide, beside `hidden`, where the totals of the columns are known.

    Those with a small cell go first. Then the smallest of the rest follow (secondary suppression),
    until two rows with counts are hidden and no column's hidden total is small.
    """
    rows = np.asarray(is_small(table, min_count).any(axis=1) | hidden)
    totals = table.sum(axis=1)
    for row in totals.argsort(kind="stable") if rows.any() else ():
        is_covered = np.count_nonzero(totals[rows]) >= 2
        if totals[row] and is_covered and not is_small(table[rows].sum(axis=0), min_count).any():
            break
        rows[row] = True  # empty rows too, or every hidden row would be known to hold someone
    return rows


def microaggregated(values: Vector, min_count: int) -> Vector:
    """Gives each run of `min_count` neighbours, or more at the end, its mean value."""
    if min_count == 1:
        return values
    runs = np.minimum(np.arange(len(values)) // min_count, max(len(values) // min_count - 1, 0))
    return np.asarray((np.bincount(runs, np.sort(values)) / np.bincount(runs))[runs])
