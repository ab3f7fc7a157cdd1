"""Turns the rows of a text file or a sheet into a table, less titles, blank rows and totals."""

import logging
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from robfed_client.reading.header import extra_header_rows, find_start, usual_width
from robfed_client.reading.names import numbered
from robfed_client.reading.table import Cells, Row, Table, Text, check_size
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


def gather(
    origin: str,
    rows: Iterable[Row],
    settings: TableSettings,
    schema: Schema | None,
    delimiter: str | None = None,
    line_counts: Iterable[int] = (),
) -> Table:
    """Finds the header, skips what is not data, and collects the other rows into columns."""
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
    for lines in line_counts:
        check_size(origin, lines - above, len(names))

    texts = [Text() for _ in names]
    numbers = array("q")
    body = _without_total(origin, chain(head[start:], filled))
    while block := list(islice(body, max(32, _BLOCK_CELLS // len(names)))):
        numbers.extend(number for number, _ in block)
        check_size(origin, len(numbers), len(names))
        if again := [number for number, cells in block if cells == header]:
            raise InputError(f"{origin}, row {again[0]} repeats the header. Remove the row.")
        even = [
            cells if len(cells) == len(names) else _fitted(origin, number, cells, len(names))
            for number, cells in block
        ]
        for text, cells in zip(texts, zip(*even, strict=True), strict=True):
            text.extend(cells)
    return Table(origin, _named(origin, names, texts), np.array(numbers, dtype=np.int64), delimiter)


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
        is_category = is_category or _is_total(last)
        yield last
        last = row
    if is_category or not _is_total(last):
        yield last
    else:
        log.warning("%s, row %d is skipped as a total: %s.", origin, last[0], quote(last[1][0]))


def _is_total(row: Row) -> bool:
    return _TOTAL.fullmatch(row[1][0].strip()) is not None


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
