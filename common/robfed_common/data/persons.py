"""Counts persons, where `data.group` says that one can have several rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Indices
from robfed_common.data.records import MISSING, Categorical, Records


def count_persons(codes: Indices, size: int, persons: Indices | None = None) -> Indices:
    """Returns how many persons have each code from 0 to `size` − 1. Negative codes are skipped.

    With no `persons`, each row is one.
    """
    if persons is None:
        return np.bincount(np.maximum(codes, -1) + 1, minlength=size + 1)[1:]
    is_coded = codes >= 0
    pairs = np.unique(persons[is_coded].astype(np.int64) * size + codes[is_coded])
    return np.bincount(pairs % size, minlength=size)


def count_holders(flags: Any, persons: Indices | None = None) -> int:
    """Returns how many persons have a row that is flagged."""
    return int(np.count_nonzero(flags if persons is None else np.bincount(persons[flags])))


def persons_of(records: Records) -> Indices | None:
    """Numbers each row's person. A row with no data.group is a person of its own."""
    if records.groups is None:
        return None
    return np.unique(_keys(records.groups.codes), return_inverse=True)[1]


def persons_across(parts: Sequence[Records | None]) -> Sequence[Indices | None]:
    """Numbers the persons of a site's parts together, so that one in several has one number.

    The parts' groups must share their codes. The first part's numbers are those of `persons_of`.
    """
    if all(part is None or part.groups is None for part in parts):
        return [None] * len(parts)
    codes = [
        part.groups.codes if part and part.groups else np.full(len(part or ()), MISSING)
        for part in parts
    ]
    keys, ends = _keys(np.concatenate(codes)), np.cumsum(list(map(len, codes)))
    is_later = ~np.isin(keys, keys[: ends[0]])
    keys[is_later] += len(keys) + keys.max(initial=0) + 1  # so that they are numbered last
    return np.split(np.unique(keys, return_inverse=True)[1], ends[:-1])


def holders_by_value(column: Categorical, persons: Indices | None) -> Indices:
    """Returns how many persons hold each of a column's `values`."""
    return count_persons(column.codes.astype(np.intp), len(column.values), persons)


def count_all(records: Records) -> int:
    """Returns how many persons the records are of."""
    return count_holders(np.ones(len(records), bool), persons_of(records))


def _keys(codes: NDArray[Any]) -> NDArray[np.int64]:
    """Returns the codes, with a negative one of its own for each that is missing."""
    return np.where(codes == MISSING, -1 - np.arange(len(codes), dtype=np.int64), codes)
