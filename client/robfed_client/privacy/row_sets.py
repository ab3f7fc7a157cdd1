"""The sets of rows over which a run takes sums. A row is known by its number in the site's file."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robfed_common.data.joining import join_records
from robfed_common.data.records import MISSING, Categorical, Column, Records, is_present, sort_keys
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key, likeness

Flags = NDArray[np.bool_]

# A column with more values than this has a set for the value that most rows hold, and no other.
MAX_LEVELS = 12
MAX_SETS = 400


class Kind(IntEnum):
    """How a set of rows came about."""

    WHOLE = 0  # all the rows that have a label
    PICKED = 1  # those that `where` keeps, or in which a derived column has a value
    FITTED = 2  # those left for the model: the training rows, or the complete cases among them
    LEVEL = 3  # those in which a column of the file has some one value, or any value
    DERIVED_LEVEL = 4


@dataclass(frozen=True, eq=False)
class RowSets:
    """The sets of one run, the first of which has all its rows.

    Each of `members` has a bit for each of `rows`, of which those of a validation file are
    negative.
    """

    rows: NDArray[np.int64]
    persons: NDArray[np.int64]
    kinds: NDArray[np.int64]
    members: NDArray[np.uint8]

    @classmethod
    def of(cls, shard: Shard, tables: TableSettings, *, drops_incomplete: bool) -> Self:
        parts = [part for part in vars(shard).values() if part is not None]
        own = [part.numbers * (1 if part.origin == shard.train.origin else -1) for part in parts]
        rows, persons = np.concatenate(own), np.concatenate(list(map(_persons, parts, own)))
        order = rows.argsort()
        found = islice(_sets(parts, tables, drops_incomplete), MAX_SETS)
        kinds, members = zip(*((kind, np.packbits(own[order])) for kind, own in found), strict=True)
        return cls(rows[order], persons[order], np.array(kinds), np.array(members))

    @cached_property
    def sizes(self) -> list[int]:
        """The number of people in each set."""
        if len(np.unique(self.persons)) == len(self.rows):
            return list(np.bitwise_count(self.members).sum(axis=1).tolist())
        return [len(np.unique(self.persons[each])) for each in self._flags()]

    def role(self, at: int) -> Kind:
        """Returns which sums are taken over a set, however it was chosen."""
        return Kind(min(self.kinds[at], Kind.LEVEL)) if at else Kind.WHOLE

    def near(self, other: "RowSets", min_count: int) -> Iterator[tuple[int, int, int]]:
        """Yields each pair of sets, by place, that fewer than `min_count` people tell apart.

        The third number is how many do.
        """
        rows, firsts = np.unique(np.concatenate([self.rows, other.rows]), return_index=True)
        persons = np.concatenate([self.persons, other.persons])[firsts]
        most_rows = (min_count - 1) * np.unique(persons, return_counts=True)[1].max(initial=1)
        theirs = other._among(rows)
        for at, own in enumerate(self._among(rows)):
            apart = own ^ theirs
            for place in np.flatnonzero(np.bitwise_count(apart).sum(axis=1) <= most_rows).tolist():
                people = len(np.unique(persons[np.flatnonzero(np.unpackbits(apart[place]))]))
                if people < min_count:
                    yield at, place, people

    def _flags(self) -> Iterator[Flags]:
        return (np.unpackbits(each, count=len(self.rows)).view(bool) for each in self.members)

    def _among(self, rows: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Returns `members` with a bit for each of `rows`, which include this run's."""
        if len(rows) == len(self.rows):
            return self.members
        places, spread, members = rows.searchsorted(self.rows), np.zeros(len(rows), bool), []
        for flags in self._flags():
            spread[places] = flags
            members.append(np.packbits(spread))
        return np.array(members)


def _sets(
    parts: list[Records], tables: TableSettings, drops_incomplete: bool
) -> Iterator[tuple[Kind, Flags]]:
    """Yields each set, as flags over the parts' rows. The graver kinds come first."""
    count, train = sum(map(len, parts)), parts[0]
    is_train = np.arange(count) < len(train)
    yield Kind.PICKED if tables.selects_rows else Kind.WHOLE, np.ones(count, bool)
    if not count or not isinstance(train.features, dict):
        yield Kind.FITTED, is_train
        return
    joined = join_records(parts) if parts[1:] else train
    assert isinstance(joined.features, dict)
    assert joined.labels is not None
    needed = joined.features if drops_incomplete else {}
    usable = (_is_usable(name, column, tables) for name, column in needed.items())
    yield Kind.FITTED, np.logical_and.reduce([is_train, *usable])
    columns = {train.label_column or "": joined.labels} | joined.features
    derived = [name for name in columns if column_key(name) in tables.formulas]
    for name in derived if tables.selects_rows else ():
        yield Kind.PICKED, is_present(columns[name])
    for name in dict.fromkeys([*derived, *columns]):
        kind = Kind.DERIVED_LEVEL if name in derived else Kind.LEVEL
        yield from ((kind, level) for level in _levels(columns[name]))
        if not (has_value := is_present(columns[name])).all():
            yield Kind.LEVEL, has_value


def _is_usable(name: str, column: Column, tables: TableSettings) -> Flags:
    """Returns where a cell has a value, and one that data.categories does not rule out."""
    listed = {column_key(key): values for key, values in tables.categories.items()}
    if not isinstance(column, Categorical) or column_key(name) not in listed:
        return is_present(column)
    allowed = set(map(likeness, listed[column_key(name)]))
    kept = [value if likeness(value) in allowed else None for value in column.values]
    return is_present(column.renamed(kept))


def _levels(column: Column) -> Iterator[Flags]:
    """Yields the rows of each value or, if there are many, those with and without a usual one."""
    keys, has_value = sort_keys(column), is_present(column)
    values, counts = np.unique(keys[has_value], return_counts=True)
    if 1 < len(values) <= MAX_LEVELS:
        yield from (keys == value for value in values)
    elif len(values) > MAX_LEVELS and 2 * counts.max() > counts.sum():
        yield (is_usual := keys == values[counts.argmax()])
        yield has_value & ~is_usual


def _persons(records: Records, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns a number for each row's person, which is the same under any filter."""
    if (groups := records.groups) is None:
        return rows
    hashes = [hashlib.sha256(value.encode()).digest()[:8] for value in groups.values]
    # Rows that came with a kit have codes and no values.
    known = (
        np.frombuffer(b"".join(hashes), "<i8")[groups.codes]
        if hashes
        else groups.codes + np.int64(2**40)
    )
    return np.where(groups.codes == MISSING, rows, known)
