"""Counts persons, where `data.group` says that one can have several rows."""

from typing import Any

import numpy as np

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
    codes = records.groups.codes
    return np.unique(np.where(codes == MISSING, -1 - np.arange(len(codes)), codes), False, True)[1]


def holders_by_value(column: Categorical, persons: Indices | None) -> Indices:
    """Returns how many persons hold each of a column's `values`."""
    return count_persons(column.codes.astype(np.intp), len(column.values), persons)


def count_all(records: Records) -> int:
    """Returns how many persons the records are of."""
    return count_holders(np.ones(len(records), bool), persons_of(records))
