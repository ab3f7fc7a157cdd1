"""Named columns of raw cells: what every format is read into."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_ROWS
from robfed_common.data.records import Categorical
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError

# A row's number as a spreadsheet shows it, and its cells.
Row: TypeAlias = tuple[int, list[str]]

_BLOCK = 4096

# What a workbook's cell is read as, if it holds a formula and no result.
UNCALCULATED = "#UNCALCULATED!"

# This stands before a typed number that is kept as text. Its point marks decimals, whatever the
# cells that people wrote as text do. `tidy` removes it.
TYPED = "\x1a"


@dataclass(frozen=True)
class Text:
    """A column of text, kept as blocks with a line for each cell.

    That takes about the file's own size, where a string for each cell would take eight times more.
    """

    blocks: Iterable[str]

    @staticmethod
    def of(cells: Sequence[str]) -> "Text":
        return Text([as_block(cells[at : at + _BLOCK]) for at in range(0, len(cells), _BLOCK)])

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split("\n") for block in self.blocks)

    def holds(self, sign: str) -> bool:
        """Returns whether any cell holds a point, a comma or `UNCALCULATED`, whichever is given."""
        return any(sign in block for block in self.blocks)


@dataclass(frozen=True, eq=False)
class Numerals(Text):
    """Text whose cells are known to be gaps or bare numbers, which are `values`.

    Some have the decimal `mark`, unless that is None. None has another.
    """

    values: NDArray[np.float64]
    mark: str | None

    def holds(self, sign: str) -> bool:
        return sign == self.mark


@dataclass(frozen=True, eq=False)
class Words(Text):
    """Text whose different cells are known. `coded` has them as written, in order of appearance."""

    coded: Categorical

    @staticmethod
    def of_cells(cells: Sequence[str], block_rows: int) -> "Words":
        """Takes cells that have no line break."""
        places = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
        values = tuple(places)

        def blocks() -> Iterator[str]:
            for start in range(0, len(codes), block_rows):
                yield "\n".join(map(values.__getitem__, codes[start : start + block_rows].tolist()))

        return Words(Blocks(blocks), Categorical(codes, values))

    def holds(self, sign: str) -> bool:
        return any(sign in value for value in self.coded.values)


@dataclass(frozen=True)
class Blocks:
    """Blocks of text that `make` yields afresh for each reader, so that none is made in vain."""

    make: Callable[[], Iterator[str]]

    def __iter__(self) -> Iterator[str]:
        return self.make()


def as_block(cells: Sequence[str]) -> str:
    block = "\n".join(cells)
    if block.count("\n") >= len(cells):
        block = "\n".join(cell.replace("\n", " ") for cell in cells)
    return block


Cells: TypeAlias = Text | NDArray[np.number[Any]]


@dataclass(frozen=True)
class Table:
    """A file's named columns of raw cells, with each row's number.

    `delimiter` is None unless the source is a text file.
    """

    origin: str
    columns: list[tuple[str, Cells]]
    numbers: NDArray[np.int64]
    delimiter: str | None = None

    def place(self, name: str, index: int | None = None) -> str:
        """Says where a column or one of its cells is, for a message."""
        row = "" if index is None else f", row {self.numbers[index]}"
        return f"{self.origin}, column {quote(name)}{row}"


def counted(rows: int) -> NDArray[np.int64]:
    """Returns row numbers for a source that has no lines."""
    return np.arange(1, rows + 1, dtype=np.int64)


def check_size(origin: str, rows: int, columns: int) -> None:
    for what, size, limit in (
        ("rows", rows, MAX_ROWS),
        ("columns", columns, MAX_COLUMNS),
        ("cells", rows * columns, MAX_CELLS),
    ):
        if size > limit:
            raise InputError(f"{origin} is over the limit of {limit:,} {what}. Use a part of it.")


def typed(digits: str) -> str:
    """Returns the cell for a number that a program wrote, with a point for its decimals."""
    return TYPED + digits if "." in digits else digits


def as_text(value: object, decimal: str | None = None) -> str:
    """Returns a typed cell, as a text file would have it."""
    if value is None:
        return ""
    if isinstance(value, np.float32 | np.float16):
        value = float(str(value))  # the shortest digits that give it: 250.1, not 250.10000610351562
    if isinstance(value, float | np.floating):
        digits = str(value).removesuffix(".0")
        return digits.replace(".", decimal) if decimal else typed(digits)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime) and value == datetime.combine(value, time()):
        return str(value.date())
    return str(value)


def as_cells(values: NDArray[Any] | Iterable[object], decimal: str | None = None) -> Cells:
    """Returns a numeric array as it is, and any other values as `Text`."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return values
    return Text.of([value if type(value) is str else as_text(value, decimal) for value in values])
