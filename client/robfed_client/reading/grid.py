"""Turns the rows of a text file or a sheet into a table, less titles, blank rows and totals."""

import logging
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.header import extra_header_rows, find_start, usual_width
from robfed_client.reading.names import numbered
from robfed_client.reading.table import Cells, Row, Table, Text, as_block, check_size
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import listing, quote, tidy
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_HEAD_ROWS = 100
_WIDE = 1000  # with this many columns or more, a few rows tell as much as many narrow ones
_BLOCK_CELLS = 2**14  # few enough to stay in the cache while rows are turned into columns
_UNIT = re.compile(r"[-–—]*|[(\[](\D+\d?)[)\]]")
_TOTAL = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого) ?:?", re.I
)


class Block(NamedTuple):
    """Some rows' numbers, and their cells in each column, with a line for each cell."""

    numbers: Sequence[int]
    columns: list[str]


@dataclass(frozen=True)
class Grid:
    """The rows of data that lie below the row numbered `above`, and are yet to be read."""

    origin: str
    names: list[str]
    header: list[str] | None
    above: int
    delimiter: str | None
    blocks: Iterator[Block]

    @property
    def block_rows(self) -> int:
        return _block_rows(len(self.names))

    def table(self, texts: list[Text], numbers: NDArray[np.int64]) -> Table:
        return Table(self.origin, _named(self.origin, self.names, texts), numbers, self.delimiter)


def find_grid(
    origin: str,
    rows: Iterable[Row],
    settings: TableSettings,
    schema: Schema | None,
    delimiter: str | None = None,
) -> Grid:
    """Finds the header among the first rows, and skips what is not data."""
    skip = settings.skip_rows or 0
    if skip and schema:  # the setting was meant for the training files
        log.warning("%s: rows 1 to %d are skipped, as data.skip_rows says.", origin, skip)
    filled = (row for row in rows if row[0] > skip and any(map(str.strip, row[1])))
    head = list(islice(filled, 1))
    if not head:
        raise InputError(f"{origin} has no rows.")
    check_size(origin, 0, len(head[0][1]))
    head += islice(filled, _HEAD_ROWS if len(head[0][1]) < _WIDE else _HEAD_ROWS // 20)
    if delimiter and settings.delimiter is None:
        _check_delimiter(origin, head, delimiter)
    if delimiter and schema is None and usual_width([cells for _, cells in head]) == 1:
        raise InputError(
            f"{origin} has only one column, and needs features and a label. "
            "If its cells were not told apart, set data.delimiter."
        )
    names, start = find_start(origin, head, settings, schema)

    header, below = head[start - 1][1] if start else None, start
    if start and (extra := (settings.header_rows or 1) - 1):
        if schema:
            log.warning(
                "%s: %d rows under the header are skipped (data.header_rows).", origin, extra
            )
        start = min(start + extra, len(head))
    if 0 < start < len(head) and all(map(_UNIT.fullmatch, map(tidy, head[start][1]))):
        log.warning("%s, row %d is skipped as a row of units.", origin, head[start][0])
        start += 1
    is_doubted = header and not (schema or settings.header_rows)
    if is_doubted and (extra := extra_header_rows(head[start:], settings)):
        raise InputError(
            f"{origin}, row {head[start][0]} looks like more of the header: "
            f"{listing(head[start][1])}. Set data.header_rows = {1 + start + extra - below}, or 1 "
            "if it is data."
        )

    above = head[start - 1][0] if start else skip
    body = _without_total(origin, chain(head[start:], filled))
    return Grid(origin, names, header, above, delimiter, _blocks(origin, body, header, len(names)))


def gather(grid: Grid) -> Table:
    """Collects a grid's rows into columns."""
    texts: list[list[str]] = [[] for _ in grid.names]
    numbers = array("q")
    for block in grid.blocks:
        numbers.extend(block.numbers)
        check_size(grid.origin, len(numbers), len(grid.names))
        for text, cells in zip(texts, block.columns, strict=True):
            text.append(cells)
    return grid.table(list(map(Text, texts)), np.array(numbers, dtype=np.int64))


def _blocks(
    origin: str, body: Iterator[Row], header: list[str] | None, width: int
) -> Iterator[Block]:
    while rows := list(islice(body, _block_rows(width))):
        if again := [number for number, cells in rows if cells == header]:
            raise InputError(f"{origin}, row {again[0]} repeats the header. Remove the row.")
        even = [
            cells if len(cells) == width else _fitted(origin, number, cells, width)
            for number, cells in rows
        ]
        numbers = array("q", [number for number, _ in rows])
        yield Block(numbers, list(map(as_block, zip(*even, strict=True))))


def _block_rows(width: int) -> int:
    return max(32, _BLOCK_CELLS // width)


def _check_delimiter(origin: str, head: list[Row], delimiter: str) -> None:
    """Raises if a semicolon or a tab could be the delimiter just as well.

    `1,5;2,5` splits evenly at commas too, and would then pass for categories.
    """
    rows = [cells for _, cells in head]
    width = usual_width(rows)
    lines = ["".join(map(str.strip, cells)) for cells in rows if len(cells) == width]
    for other in ";\t":
        if other != delimiter and all(other in line for line in lines):
            raise InputError(
                f"{origin}: cells could be separated by {delimiter!r} or by {other!r}. "
                "Set data.delimiter."
            )


def _without_total(origin: str, rows: Iterator[Row]) -> Iterator[Row]:
    last = next(rows, None)
    if last is None:
        return
    is_category = False  # "total" may be a value like any other in the first column
    for row in rows:
        is_category = is_category or is_total(last[1][0])
        yield last
        last = row
    if is_category or not is_total(last[1][0]):
        yield last
    else:
        log.warning("%s, row %d is skipped as a total: %s.", origin, last[0], quote(last[1][0]))


def is_total(first_cell: str) -> bool:
    return _TOTAL.fullmatch(first_cell.strip()) is not None


def _fitted(origin: str, number: int, cells: list[str], width: int) -> list[str]:
    if len(cells) < width or any(map(str.strip, cells[width:])):
        raise InputError(
            f"{origin}, row {number} has {len(cells)} cells, and the table has {width} columns: "
            f"{quote(' | '.join(cells))}. Correct or remove the row. If the table is misread, "
            "set data.delimiter, or data.skip_rows for rows above it."
        )
    return cells[:width]


def _named(origin: str, names: list[str], texts: list[Text]) -> list[tuple[str, Cells]]:
    columns: list[tuple[str, Cells]] = []
    for place, (name, text) in enumerate(zip(names, texts, strict=True)):
        if not name and not any(map(tidy, text)):
            continue
        if not name and place == 0:
            log.warning("%s: the first column has no name, and is left out as an index.", origin)
            continue
        columns.append((name or numbered(place), text))
    return columns
