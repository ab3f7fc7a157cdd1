"""Whether a column holds numbers or categories, and its values as that."""

import logging
import re
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from robfed_common.config.tables import TableSettings
from robfed_common.data.limits import MAX_CATEGORIES, MAX_MAGNITUDE, MAX_ROWS
from robfed_common.data.profile import is_identifier
from robfed_common.data.reading.categories import check_lengths, read_categories
from robfed_common.data.reading.dates import read_dates
from robfed_common.data.reading.numbers import (
    AMBIGUOUS,
    GAPS,
    OTHER_MARK,
    Numbers,
    looks_numeric,
    number_gaps,
    parse_number,
    parse_numbers,
    proven_mark,
)
from robfed_common.data.reading.table import Cells, Table, Text
from robfed_common.data.records import Categorical, Column
from robfed_common.data.schema import SchemaColumn
from robfed_common.data.spelling import column_key, listing, quote, tidy
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id|index|mrn)($|[\W_])|[a-z]I[dD]$|^Unnamed: 0$")
_DATE = re.compile(r"(\d{1,4}[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9}[-. ]+\d\d?)[-/., ]+\d.*")
_QUANTITY = re.compile(r"\D{0,4}\d[\d.,: ]*\D{0,8}")
_IGNORE = "List the column in data.ignore."


@dataclass(frozen=True)
class FeatureReader:
    """`marks` are the decimal marks that the table's columns are proven to use."""

    table: Table
    settings: TableSettings
    marks: frozenset[str]

    def discover(self, name: str, cells: Cells) -> Column:
        """A column of training rows, whose kind is not known yet."""
        key = column_key(name)
        fixed = {column_key(column): values for column, values in self.settings.categories.items()}
        if key not in self.settings.categorical_keys:
            if (days := self._dates(name, cells)) is not None:
                log.warning(
                    "%s holds dates, which are read as numbers of days. If the model should not "
                    "use them, list the column in data.ignore.",
                    self.table.place(name),
                )
                return days
            numbers = self._parse(cells)
            if _is_numeric(numbers):
                values = self._checked(name, cells, numbers)
                self._warn_of_numbers(name, values)
                return values
        column = read_categories(cells, self._gaps(fixed.get(key, ())), MAX_CATEGORIES)
        if column is None:
            raise InputError(
                f"{self.table.place(name)} is over the limit of {MAX_CATEGORIES:,} categories, as "
                f"identifiers, times and free text are. {_IGNORE}"
            )
        check_lengths(self.table, name, column, _IGNORE)
        self._warn_of_categories(name, column)
        return column

    def follow(self, agreed: SchemaColumn, name: str, cells: Cells) -> Column:
        """A column of the kind that a schema gives it."""
        if agreed.kind == "number":
            days = self._dates(name, cells)
            return self._checked(name, cells, self._parse(cells)) if days is None else days
        column = read_categories(cells, self._gaps(agreed.categories), MAX_ROWS)
        assert column is not None
        return column

    def _gaps(self, categories: tuple[str, ...]) -> frozenset[str]:
        return GAPS.union(self.settings.missing).difference(categories)

    def _mark(self, text: Text) -> str | None:
        """The column's decimal mark, or None if nothing in the table settles it."""
        if self.settings.decimal:
            return self.settings.decimal
        if self.table.delimiter is None and any(map(AMBIGUOUS["."].search, text.blocks)):
            return "."  # a real number that we wrote out
        return proven_mark(text) or (min(self.marks) if len(self.marks) == 1 else None)

    def _dates(self, name: str, cells: Cells) -> NDArray[np.float64] | None:
        if not isinstance(cells, Text):
            return None
        gaps, given = number_gaps(self.settings), self.settings.date_format
        first = next((cell for cell in map(tidy, cells) if cell not in gaps), "")
        if not _DATE.fullmatch(first) and not (given and first and not looks_numeric(first)):
            return None
        return read_dates(self.table, name, cells, gaps, given)

    def _parse(self, cells: Cells) -> Numbers:
        if not isinstance(cells, Text):
            return Numbers(cells.astype(np.float64))
        rows, gaps = len(self.table.numbers), number_gaps(self.settings)
        return parse_numbers(cells, rows, self._mark(cells) or ".", gaps, MAX_CATEGORIES)

    def _checked(self, name: str, cells: Cells, numbers: Numbers) -> NDArray[np.float64]:
        if isinstance(cells, Text):
            self._check_words(name, cells, numbers)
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
                values[values == number[0]] = np.nan
        if (huge := np.abs(values) > MAX_MAGNITUDE).any():
            at = int(huge.argmax())
            raise InputError(
                f"{self.table.place(name, at)}: {_show(cells, at)} is over the limit of "
                f"{MAX_MAGNITUDE:g} in size. Correct it, or list it in data.missing."
            )
        return values

    def _check_words(self, name: str, text: Text, numbers: Numbers) -> None:
        for word, at in numbers.words.items():
            mark = self._mark(text) or "."
            if parse_number(word, OTHER_MARK[mark]):
                remedy = (
                    f"The decimal mark here is {mark!r}. Correct the cell, or set data.decimal."
                )
            else:
                remedy = (
                    "Correct it, list it in data.missing if it means no value, or list the column "
                    "in data.categorical or data.ignore."
                )
            raise InputError(
                f"{self.table.place(name, at)}: {quote(word)} stands among numbers. {remedy}"
            )

    def _check_mark(self, name: str, text: Text) -> None:
        if self._mark(text):
            return
        # A point is the decimal mark, except where semicolons or other columns suggest a comma.
        doubtful = ".," if self.table.delimiter == ";" or self.marks else ","
        for mark in doubtful:
            if any(mark in block and AMBIGUOUS[mark].search(block) for block in text.blocks):
                at, cell = next(pair for pair in enumerate(text) if AMBIGUOUS[mark].match(pair[1]))
                raise InputError(
                    f"{self.table.place(name, at)}: in {quote(cell)}, {mark!r} could mark decimals "
                    'or thousands. Set data.decimal to "." or ",".'
                )

    def _warn_of_numbers(self, name: str, values: NDArray[np.float64]) -> None:
        sample = values[:1000]
        if not (sample == np.round(sample)).all():
            return
        distinct = len(np.unique(sample)) / len(sample)
        counts = len(sample) >= 30 and (np.diff(sample) == 1).all()
        serial = len(sample) >= 100 and distinct > 0.995 and sample.min() >= 1000
        if counts or serial or (distinct > 0.5 and _IDENTIFIER_NAME.search(name)):
            where = self.table.place(name)
            log.warning("%s looks like an identifier. If it is one, list it in data.ignore.", where)

    def _warn_of_categories(self, name: str, column: Categorical) -> None:
        where, values = self.table.place(name), column.values
        if is_identifier(column):
            log.warning(
                "%s has a new value in nearly every row (%s), like an identifier, and is not "
                "used. List it in data.ignore.",
                where,
                listing(values, 2),
            )
        elif column_key(name) not in self.settings.categorical_keys and (
            _mostly(_DATE, values) or (len(values) > 20 and _mostly(_QUANTITY, values))
        ):
            log.warning(
                "%s looks like dates, codes or numbers with units (%s), and is read as categories. "
                "Write it as plain numbers, set data.date_format, or list it in data.categorical "
                "or data.ignore.",
                where,
                listing(values, 2),
            )


def _is_numeric(numbers: Numbers) -> bool:
    """Whether any words are strays: rarer than the numbers, or a few among many different ones."""
    if all(map(looks_numeric, numbers.words)):
        return True  # no words, or only numbers with the other decimal mark
    values = numbers.values[~np.isnan(numbers.values)]
    return len(values) >= numbers.word_count or len(np.unique(values)) > 2 * len(numbers.words)


def _mostly(pattern: re.Pattern[str], values: tuple[str, ...]) -> bool:
    return 2 * sum(pattern.fullmatch(value) is not None for value in values) > len(values)


def _show(cells: Cells, index: int) -> str:
    return quote(str(next(islice(cells, index, None))))
