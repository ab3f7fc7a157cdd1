"""Decides whether a column holds numbers or categories, and reads its values accordingly."""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.categories import check_lengths, read_categories
from robfed_client.reading.dates import DATE, check_stray_among_dates, read_dates
from robfed_client.reading.marks import AMBIGUOUS, Marks
from robfed_client.reading.numbers import (
    GAPS,
    OTHER_MARK,
    ParsedNumbers,
    looks_numeric,
    number_gaps,
    parse_number,
    parse_numbers,
)
from robfed_client.reading.table import TYPED, Cells, Table, Text, Words, as_cells
from robfed_common.data.facts import Trait
from robfed_common.data.limits import MAX_CATEGORIES, MAX_MAGNITUDE, MAX_ROWS
from robfed_common.data.records import Column
from robfed_common.data.schema import SchemaColumn
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, quote, tidy
from robfed_common.errors import InputError

_DIGITS_ONLY = re.compile("(%[YymdHMS]){2,}")
_MARKS = {".": Trait.DECIMAL_POINT, ",": Trait.DECIMAL_COMMA}
_IGNORE = "List the column in data.ignore."
_WORD_IN_FEATURE = "list the column in data.categorical or data.ignore"
_WORD_IN_LABEL = "name a column of numbers in data.label"


@dataclass(frozen=True)
class FeatureReader:
    """Reads a table's columns as numbers or as categories.

    `learned` is how a model's training files wrote the column, for when this file does not show.
    """

    table: Table
    settings: TableSettings
    marks: Marks
    learned: int = 0

    def discover(self, name: str, cells: Cells) -> tuple[Column, Trait]:
        """Reads a column of training rows whose kind is not known yet, with its notation."""
        key = column_key(name)
        fixed = {column_key(column): values for column, values in self.settings.categories.items()}
        if key not in self.settings.categorical_keys:
            if (dates := self._dates(name, cells)) is not None:
                return dates
            if not self._is_words(cells) and _is_numeric(numbers := self._parse(name, cells)):
                return self._checked(name, cells, numbers), self._notation(name, cells, numbers)
        column = read_categories(cells, self._gaps(fixed.get(key, ())), MAX_CATEGORIES)
        if column is None:
            raise InputError(
                f"{self.table.place(name)} is over the limit of {MAX_CATEGORIES:,} categories, as "
                f"identifiers, times and free text are. {_IGNORE}"
            )
        check_lengths(self.table, name, column, _IGNORE)
        if key not in self.settings.categorical_keys:
            check_stray_among_dates(self.table, name, column, self.settings.date_format)
        return column, Trait(0)

    def follow(self, agreed: SchemaColumn, name: str, cells: Cells) -> Column:
        """Reads a column as the kind that a schema gives it."""
        if agreed.kind == "number":
            if dates := self._dates(name, cells):
                return dates[0]
            numbers = self._parse(name, cells)
            if agreed.is_muted and numbers.words:
                return np.full(len(numbers.values), np.nan)
            return self._checked(name, cells, numbers)
        column = read_categories(cells, self._gaps(agreed.categories), MAX_ROWS)
        assert column is not None
        return column

    def target(self, name: str, cells: Cells) -> tuple[NDArray[np.float64], Trait]:
        """Reads a label that is a number, and its notation."""
        numbers = self._parse(name, cells)
        return self._checked(name, cells, numbers, _WORD_IN_LABEL), self._notation(
            name, cells, numbers
        )

    def _gaps(self, categories: tuple[str, ...]) -> frozenset[str]:
        return GAPS.union(self.settings.missing).difference(categories)

    def _mark(self, name: str, text: Text) -> str | None:
        """Returns the column's decimal mark, or None if nothing settles it."""
        learned = [mark for mark, trait in _MARKS.items() if self.learned & trait]
        only = learned[0] if len(learned) == 1 else None
        return self.settings.decimal or self.marks.of(column_key(name), text, only)

    def _dates(self, name: str, cells: Cells) -> tuple[NDArray[np.float64], Trait] | None:
        gaps, given = number_gaps(self.settings), self.settings.date_format
        could_be_numbers = bool(given and _DIGITS_ONLY.fullmatch(given))
        if could_be_numbers and not isinstance(cells, Text):
            cells = as_cells(cells.tolist())
        if not isinstance(cells, Text):
            return None
        first = next((cell for cell in map(tidy, cells) if cell not in gaps), "")
        may_fit = given and first and (could_be_numbers or not looks_numeric(first))
        if not (DATE.fullmatch(first) or may_fit):
            return None
        return read_dates(self.table, name, cells, gaps, given, self.learned)

    def _is_words(self, cells: Cells) -> bool:
        """Returns whether a column is known to have words and no number, without parsing it."""
        if not isinstance(cells, Words) or any(map(looks_numeric, map(tidy, cells.coded.values))):
            return False
        gaps = number_gaps(self.settings)  # the parser also takes NaN, in any case, for a gap
        return any(tidy(c) not in gaps and "nan" not in c.lower() for c in cells.coded.values)

    def _notation(self, name: str, cells: Cells, numbers: ParsedNumbers) -> Trait:
        notation = Trait.PERCENT if "%" in numbers.units else Trait(0)
        if isinstance(cells, Text) and any(map(cells.holds, OTHER_MARK)):
            notation |= _MARKS.get(self._mark(name, cells) or "", 0)
        return notation

    def _parse(self, name: str, cells: Cells) -> ParsedNumbers:
        if not isinstance(cells, Text):
            with np.errstate(invalid="ignore", over="ignore"):  # `_checked` refuses infinity
                return ParsedNumbers(cells.astype(np.float64))
        rows, gaps = len(self.table.numbers), number_gaps(self.settings)
        return parse_numbers(cells, rows, self._mark(name, cells) or ".", gaps, MAX_CATEGORIES)

    def _checked(
        self, name: str, cells: Cells, numbers: ParsedNumbers, last_resort: str = _WORD_IN_FEATURE
    ) -> NDArray[np.float64]:
        if isinstance(cells, Text):
            self._check_words(name, cells, numbers, last_resort)
            self._check_mark(name, cells)
        if len(numbers.units) > 1:
            first, second = sorted(numbers.units.values())[:2]
            raise InputError(
                f"{self.table.place(name, second)}: {_show(cells, second)} and "
                f"{_show(cells, first)} above it differ in their units. Write them alike."
            )
        values = numbers.values
        for marker in self.settings.missing:
            if number := parse_number(marker, "."):
                # Compare in the precision that the file stores, since no float32 equals −99.9.
                stored = values if isinstance(cells, Text) else cells
                with np.errstate(over="ignore"):
                    values[stored == number[0]] = np.nan
        if (huge := np.abs(values) > MAX_MAGNITUDE).any():
            at = int(huge.argmax())
            raise InputError(
                f"{self.table.place(name, at)}: {_show(cells, at)} is over the limit of "
                f"{MAX_MAGNITUDE:g} in size. Correct it, or list it in data.missing."
            )
        return values

    def _check_words(self, name: str, text: Text, numbers: ParsedNumbers, last_resort: str) -> None:
        for word, at in numbers.words.items():
            mark = self._mark(name, text) or "."
            if parse_number(word, OTHER_MARK[mark]):
                remedy = (
                    f"The decimal mark here is {mark!r}. Correct the cell, or set data.decimal."
                )
            else:
                remedy = (
                    f"Correct it, list it in data.missing if it means no value, or {last_resort}."
                )
            raise InputError(
                f"{self.table.place(name, at)}: {quote(word)} stands among numbers. {remedy}"
            )

    def _check_mark(self, name: str, text: Text) -> None:
        if self._mark(name, text):
            return
        for mark in filter(text.holds, OTHER_MARK):
            if any(mark in block and AMBIGUOUS[mark].search(block) for block in text.blocks):
                at, cell = next(pair for pair in enumerate(text) if AMBIGUOUS[mark].match(pair[1]))
                raise InputError(
                    f"{self.table.place(name, at)}: in {quote(cell)}, {mark!r} could mark decimals "
                    'or thousands. Set data.decimal to "." or ",".'
                )


def _is_numeric(numbers: ParsedNumbers) -> bool:
    """Returns whether a column holds numbers, with any words in it being strays.

    Words are strays if they are rarer than the numbers, or are a few among many different numbers.
    """
    if all(map(looks_numeric, numbers.words)):
        return True  # no words, or only numbers with the other decimal mark
    values = numbers.values[~np.isnan(numbers.values)]
    return len(values) >= numbers.word_count or len(np.unique(values)) > 2 * len(numbers.words)


def _show(cells: Cells, index: int) -> str:
    return quote(str(next(islice(cells, index, None))).removeprefix(TYPED))
