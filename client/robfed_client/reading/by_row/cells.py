"""Reads each cell on its own, as a number, a word or a gap."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from math import nan

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.amendments import column_settings, converted
from robfed_client.reading.categories import read_categories
from robfed_client.reading.dates import lone_date
from robfed_client.reading.numbers import GAPS, OTHER_MARK, parse_number
from robfed_client.reading.table import TYPED, UNCALCULATED, Cells, Table, Text, as_cells
from robfed_common.data.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH, MAX_ROWS
from robfed_common.data.records import Categorical, Column, Mixed, is_present
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, quote, spell, tidy

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

# The decimal mark of `1.234` or `1,234`, by the delimiter and the mark in the cell. The pairs that
# are not listed go against the delimiter's custom, or have none to go by.
_CUSTOMS = {
    **{(delimiter, "."): "." for delimiter in (",", "\t", "|", " ", None)},
    (",", ","): ".",
    (";", ","): ",",
}


@dataclass(frozen=True)
class CellReader:
    """Reads a table's columns cell by cell, and adds what is doubtful to `findings`."""

    table: Table
    settings: TableSettings
    findings: list[str]

    def feature(self, name: str, cells: Cells) -> Column:
        """Reads a column as the kind that the settings give it, or else as whatever it holds."""
        settings, key, place = self.settings, column_key(name), self.table.place(name)
        if key in settings.categorical_keys:
            fixed = (own for n, own in settings.categories.items() if column_key(n) == key)
            return converted(place, name, self._categories(name, cells, next(fixed, ())), settings)
        numbers, words = self._numbers_and_words(name, cells)
        numeric = (*settings.scales, *settings.fills, *settings.factors, *settings.offsets)
        is_number = key in map(column_key, numeric)
        if (is_word := is_present(words)).any() and (is_number or is_present(numbers).any()):
            problem = "stands among numbers. Either the words or the numbers count as missing"
            self._note(name, cells, is_word, problem, "data.missing or data.categorical")
        with np.errstate(invalid="ignore", over="ignore"):
            numbers = np.asarray(converted(place, name, numbers, settings))
        numbers[np.abs(numbers) > MAX_MAGNITUDE] = nan
        return numbers if is_number else Mixed.simplest(words, numbers)

    def labels(self, name: str, cells: Cells) -> Column:
        """Reads the label column, as classes mapped by data.labels or as numbers."""
        settings = self.settings
        if settings.label_type == "number":
            return self._numbers_and_words(name, cells)[0]
        labels = self._categories(name, cells, (*settings.labels, *(settings.classes or ())))
        return labels.renamed([settings.labels.get(value, value) for value in labels.values])

    def _categories(self, name: str, cells: Cells, named: tuple[str, ...]) -> Categorical:
        gaps = GAPS.union(column_settings(name, self.settings).missing).difference(named)
        column = read_categories(cells, gaps, MAX_ROWS)
        assert column is not None
        return column.renamed([value if _is_name(value) else None for value in column.values])

    def _numbers_and_words(
        self, name: str, cells: Cells
    ) -> tuple[NDArray[np.float64], Categorical]:
        own = replace(self, settings=column_settings(name, self.settings))
        markers = own.settings.missing
        if not isinstance(cells, Text) and own.settings.date_format:
            cells = as_cells(cells.tolist(), self.settings.decimal)
        if isinstance(cells, Text):
            numbers, words = own._parsed(name, cells, GAPS.union(markers))
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                numbers = cells.astype(np.float64)
            words = Categorical(np.full(len(cells), -1, np.int32), ())
        stored = numbers if isinstance(cells, Text) else cells  # no float32 equals −99.9
        for marker in filter(None, (parse_number(marker, ".") for marker in markers)):
            with np.errstate(over="ignore"):
                numbers[stored == marker[0]] = nan
        return numbers, words

    def _parsed(
        self, name: str, text: Text, gaps: frozenset[str]
    ) -> tuple[NDArray[np.float64], Categorical]:
        places: dict[str, int] = {}
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in text), np.int32)
        values = [None if tidy(cell) in gaps else self._value(cell) for cell in places]
        numbers = np.array([value if isinstance(value, float) else nan for value in values])
        words = [value if isinstance(value, str) else None for value in values]
        if (is_lost := np.array([value is nan for value in values], bool)).any():
            remedy = "data.decimal and data.date_format"
            self._note(name, text, is_lost[codes], "is in doubt, and counts as missing", remedy)
        return numbers[codes], Categorical(codes, tuple(places)).renamed(words)

    def _value(self, cell: str) -> float | str:
        """Returns a cell's number or its word, or NaN if it could be read in two ways."""
        text, settings = tidy(cell), self.settings
        if not _is_name(text):
            return nan
        if (days := lone_date(text, settings.date_format)) is not None:
            return days
        given = "." if cell.startswith(TYPED) else settings.decimal
        marks = [given] if given else OTHER_MARK
        readings = {mark: found[0] for mark in marks if (found := parse_number(text, mark))}
        if len(set(readings.values())) > 1:
            custom = _CUSTOMS.get((self.table.delimiter, "." if "." in text else ","))
            return readings[custom] if custom else nan
        if readings:
            return float(min(readings.values()))
        is_number = given is not None and parse_number(text, OTHER_MARK[given]) is not None
        return nan if is_number else spell(text)

    def _note(
        self, name: str, cells: Cells, rows: NDArray[np.bool_], problem: str, remedy: str
    ) -> None:
        at = int(rows.argmax())
        cell = quote(tidy(str(next(islice(cells, at, None)))))
        self.findings.append(
            f"{self.table.place(name, at)}: {cell} {problem} ({rows.sum():,} such cells). "
            f"See {remedy}."
        )


def _is_name(text: str) -> bool:
    """Returns whether a profile could list the text as a class or a category."""
    is_fit = len(text) <= MAX_NAME_LENGTH and not _CONTROL.search(text)
    return is_fit and UNCALCULATED not in text
