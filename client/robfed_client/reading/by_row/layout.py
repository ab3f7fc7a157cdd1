"""Splits a file into rows and columns, so that no row can change how another is split."""

import codecs
import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robfed_client.reading.amendments import renamed
from robfed_client.reading.delimited import likeliest_delimiter
from robfed_client.reading.header import find_start
from robfed_client.reading.numbers import looks_numeric
from robfed_client.reading.table import Cells, Row, Table, Text, as_block, check_size
from robfed_client.reading.workbook import workbook_rows
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing, tidy
from robfed_common.errors import InputError

_HEAD_ROWS = 100
_BLOCK_ROWS = 1024

_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def _as_western(error: UnicodeError) -> tuple[str, int]:
    """Reads the bytes that are not UTF-8 as Windows-1252."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("robfed.western", _as_western)


class _Start(NamedTuple):
    """The columns' names, and how many of the first filled rows lie above the data."""

    names: list[str]
    above: int


def text_table(path: Path, settings: TableSettings, findings: list[str]) -> Table:
    """Reads a text file, in which each line is one row."""
    with path.open("rb") as raw:
        first_bytes = raw.read(4)
    marked = (name for name, marks in _BYTE_ORDER_MARKS.items() if first_bytes.startswith(marks))
    encoding = settings.encoding or next(marked, None)
    errors = "replace" if encoding else "robfed.western"
    try:
        with path.open(encoding=encoding or "utf-8", errors=errors) as file:
            stripped = (line.removeprefix("\ufeff") for line in file)
            below = islice(enumerate(stripped, start=1), settings.skip_rows, None)
            lines = ((number, line) for number, line in below if line.strip())
            head = list(islice(lines, _HEAD_ROWS))
            delimiter = settings.delimiter or _delimiter([line for _, line in head], settings)
            rows = ((number, _split(line, delimiter)) for number, line in chain(head, lines))
            return _table(str(path), rows, settings, delimiter, findings)
    except UnicodeError as error:  # the file does not start as that encoding must
        raise InputError(f"{path} is not {encoding} text. Correct data.encoding.") from error


def sheet_table(path: Path, settings: TableSettings, findings: list[str]) -> Table:
    """Reads a workbook's sheet."""
    rows = (row for row in workbook_rows(path, settings) if row[0] > (settings.skip_rows or 0))
    return _table(str(path), rows, settings, None, findings)


def _split(line: str, delimiter: str) -> list[str]:
    """Splits one line. A quote that is left open ends with the line."""
    try:
        return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell is over the reader's limit
        return ["?"]


def _delimiter(lines: list[str], settings: TableSettings) -> str:
    """Returns the delimiter that makes a header of the first line, or else that of most lines."""
    first = next((line for line in lines if any(sign in line for sign in ",;\t|")), "")
    splits = {sign: _split(first, sign) for sign in ",;\t|" if sign in first}
    if fitting := [sign for sign, cells in splits.items() if _is_header(cells, settings)]:
        return max(fitting, key=lambda sign: len(splits[sign]))
    return likeliest_delimiter(lines)


def _is_header(cells: list[str], settings: TableSettings) -> bool:
    """Returns whether the settings and this row alone show that it is the header."""
    if settings.header is not None:
        return settings.header
    names = [tidy(cell) for cell in cells if tidy(cell)]
    if settings.columns:
        return list(map(column_key, names)) == list(map(column_key, settings.columns))
    keys = {column_key(renamed(name, settings)) for name in names}
    needed = settings.inputs([settings.label or ""])
    has_label = keys.issuperset(map(column_key, needed))
    return has_label and not any(map(looks_numeric, names))


def _start(origin: str, head: list[Row], settings: TableSettings, findings: list[str]) -> _Start:
    if settings.columns and settings.header is False:
        return _Start(list(settings.columns), 0)
    if not head:
        raise InputError(f"{origin} has no rows.")
    # A lone phrase above the table is a title.
    at = next((at for at, (_, cells) in enumerate(head) if sum(map(bool, map(tidy, cells))) > 1), 0)
    extra = (settings.header_rows or 1) - 1
    if not settings.columns and _is_header(head[at][1], settings):
        return _Start(list(map(tidy, head[at][1])), at + 1 + extra)
    if _is_header(head[at][1], settings):
        return _Start(find_start(origin, head[: at + 1], settings, None)[0], at + 1 + extra)
    # The names that a kit expects must not single out a row, whose cells would then leave as names.
    nameless = settings.model_copy(update={"label": None, "categorical": (), "categories": {}})
    names, above = find_start(origin, head, nameless, None)
    findings.append(
        f"{origin}: its first rows decide that its columns are {listing(names, 3)}, and no noise "
        "covers that. Set data.label to a name in its first line or, if it has no header, set "
        "data.columns, data.delimiter and data.header = false."
    )
    return _Start(names, above and above + extra)


def _table(
    origin: str,
    rows: Iterable[Row],
    settings: TableSettings,
    delimiter: str | None,
    findings: list[str],
) -> Table:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    head = list(islice(filled, _HEAD_ROWS))
    names, above = _start(origin, head, settings, findings)
    # An empty name at the end comes of a closing delimiter.
    width = max((place + 1 for place, name in enumerate(names) if name), default=0)
    check_size(origin, 0, width)
    texts: list[list[str]] = [[] for _ in range(width)]
    numbers: list[int] = []
    misfits: list[int] = []
    body = _fitting(islice(chain(head, filled), above, None), width, misfits)
    while block := list(islice(body, _BLOCK_ROWS)):
        numbers += (number for number, _ in block)
        check_size(origin, len(numbers), width)
        for text, cells in zip(texts, zip(*(row for _, row in block), strict=True), strict=True):
            text.append(as_block(cells))
    if misfits:
        findings.append(
            f"{origin}: rows that do not have {width} cells on one line are left out: "
            f"{len(misfits):,}, the first being row {misfits[0]}."
        )
    named = zip(names, texts, strict=False)
    columns: list[tuple[str, Cells]] = [(name, Text(text)) for name, text in named if name]
    return Table(origin, columns, np.array(numbers, dtype=np.int64), delimiter)


def _fitting(rows: Iterable[Row], width: int, misfits: list[int]) -> Iterator[Row]:
    """Yields the rows that have `width` cells, and notes the numbers of the others."""
    for number, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            misfits.append(number)
        else:
            yield number, cells[:width]
