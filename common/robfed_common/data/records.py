"""Rows as a file has them, before any schema is agreed."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Features, Indices
from robfed_common.data.facts import Inspection
from robfed_common.data.spelling import column_key, likeness, quote

log = logging.getLogger("robfed")

MISSING = -1

# The fields of `Records` that count the whole file's rows.
FILE_COUNTS = ("rows_read", "filtered", "unlabelled")


@dataclass(frozen=True, eq=False)
class Categorical:
    """A column of categories.

    `codes` holds each row's index into `values`, or -1 where the cell is missing.
    """

    codes: NDArray[np.int32]
    values: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, indices: Indices) -> "Categorical":
        return Categorical(self.codes[indices], self.values)

    def counts(self) -> NDArray[np.intp]:
        """Returns how many rows hold each of `values`."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def seen(self) -> list[str]:
        """Returns the values that some row holds, the commonest first."""
        ranked = sorted(zip((-self.counts()).tolist(), self.values, strict=True))
        return [value for count, value in ranked if count]

    def recoded(self, places: Sequence[int]) -> NDArray[np.int32]:
        """Returns the codes, with `places[i]` for `values[i]`. Missing stays missing."""
        return np.array([*places, MISSING], dtype=np.int32)[self.codes]

    def matched(self, agreed: Sequence[str], what: str) -> NDArray[np.int32]:
        """Returns each row's index into `agreed`, or -1.

        An unknown value that is spelled much like exactly one agreed value is taken for that one.
        """
        places = {value: place for place, value in enumerate(agreed)}
        similar: dict[str, list[str]] = {}
        if unknown := [value for value in self.seen() if value not in places]:
            for value in agreed:
                similar.setdefault(likeness(value), []).append(value)
        for value in unknown:
            if len(matches := similar.get(likeness(value), [])) == 1:
                log.warning("%s %s is taken as %s.", what, quote(value), quote(matches[0]))
                places[value] = places[matches[0]]
        return self.recoded([places.get(value, MISSING) for value in self.values])

    def renamed(self, names: Sequence[str | None]) -> "Categorical":
        """Renames each `values[i]` to `names[i]`. Equal names merge, and None becomes missing."""
        values = tuple(sorted({name for name in names if name is not None}))
        places = {value: place for place, value in enumerate(values)}
        codes = self.recoded([MISSING if name is None else places[name] for name in names])
        return Categorical(codes, values)

    def compacted(self) -> "Categorical":
        """Returns the column without the values that no row holds."""
        pairs = zip(self.values, self.counts(), strict=True)
        return self.renamed([value if count else None for value, count in pairs])

    @staticmethod
    def concatenate(parts: Sequence["Categorical"]) -> "Categorical":
        values = tuple(dict.fromkeys(value for part in parts for value in part.values))
        places = {value: place for place, value in enumerate(values)}
        codes = [part.recoded([places[value] for value in part.values]) for part in parts]
        return Categorical(np.concatenate(codes), values)


@dataclass(frozen=True, eq=False)
class Mixed(Categorical):
    """A column of words in which other cells are `numbers`, and whose kind is still open.

    Only a site under differential privacy has one. Used as any `Categorical`, it has no numbers.
    """

    numbers: NDArray[np.float64]

    def __getitem__(self, indices: Indices) -> "Mixed":
        return Mixed(self.codes[indices], self.values, self.numbers[indices])

    @classmethod
    def simplest(cls, words: Categorical, numbers: NDArray[np.float64]) -> "Column":
        """Returns the numbers if there are no words, the words if no numbers, and else both."""
        if not is_present(words).any():
            return numbers
        return cls(words.codes, words.values, numbers) if is_present(numbers).any() else words


Column: TypeAlias = NDArray[np.float64] | Categorical


def as_numbers(column: Column) -> NDArray[np.float64]:
    """Returns a column's numbers. Its words count as missing."""
    if isinstance(column, Mixed):
        return column.numbers
    return np.full(len(column), np.nan) if isinstance(column, Categorical) else column


def as_words(column: Column) -> Categorical:
    """Returns a column's words. Its numbers count as missing."""
    if isinstance(column, Categorical):
        return Categorical(column.codes, column.values)
    return Categorical(np.full(len(column), MISSING, dtype=np.int32), ())


def is_present(column: Column) -> NDArray[np.bool_]:
    return column.codes >= 0 if isinstance(column, Categorical) else ~np.isnan(column)


def sort_keys(column: Column) -> NDArray[Any]:
    """Returns keys that are equal for equal cells, and that keep the order of numbers."""
    return column.codes if isinstance(column, Categorical) else column


@dataclass(frozen=True, eq=False)
class Records:
    """Rows as they were read from a file, with their labels and their origin.

    `features` is a ready-made matrix (dense or CSR) that is used as it is, or named columns, or
    `Items`.

    `numbers` are the row numbers that people see in their own file, and `origin` is that file's
    name, for messages. `label_column` is the name of the column that a table's labels came from.
    `groups` are the values of data.group. Only their codes are saved.

    Three counts are of the whole file, so each part of it has the same. Of `rows_read`, data.where
    left out `filtered`, and then `unlabelled` were lost for lack of a label. `rows_read` is 0 where
    it is not known.
    """

    features: Features | dict[str, Column]
    labels: Column | None
    numbers: NDArray[np.int64]
    origin: str = "the data"
    label_column: str | None = None
    groups: Categorical | None = None
    inspection: Inspection = field(default_factory=Inspection)
    rows_read: int = 0
    filtered: int = 0
    unlabelled: int = 0

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: Indices) -> "Records":
        if isinstance(self.features, dict):
            features = {name: column[indices] for name, column in self.features.items()}
        else:
            features = self.features[indices]
        labels = None if self.labels is None else self.labels[indices]
        groups = None if self.groups is None else self.groups[indices]
        numbers = self.numbers[indices]
        return replace(self, features=features, labels=labels, numbers=numbers, groups=groups)

    def settled(self, numeric: Collection[str] | None = None) -> "Records":
        """Returns the rows with one kind in each column. Cells of the other count as missing.

        `numeric` has the keys of the columns of numbers. Without it, the commoner kind is taken.
        """
        if not isinstance(self.features, dict):
            return self

        def settle(name: str, column: Column) -> Column:
            numbers, words = as_numbers(column), as_words(column)
            if numeric is not None:
                return numbers if column_key(name) in numeric else words
            if not isinstance(column, Mixed):
                return column
            return numbers if is_present(numbers).sum() >= is_present(words).sum() else words

        return replace(self, features={n: settle(n, each) for n, each in self.features.items()})
