"""Where a table starts among a file's first rows, and what its columns are called."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from robfed_client.reading.amendments import renamed
from robfed_client.reading.names import layouts, names_by_position
from robfed_client.reading.numbers import looks_numeric, number_gaps
from robfed_client.reading.table import Row
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing, quote, tidy
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_EXTRA_HEADERS = 4


def find_start(
    origin: str, head: Sequence[Row], settings: TableSettings, schema: Schema | None
) -> tuple[list[str], int]:
    """Returns the columns' names, and the index in `head` of the first row of data."""
    rows = [[tidy(cell) for cell in cells] for _, cells in head]
    width = _filled_width(rows)
    header = None if settings.header is False else _row_of_known_names(rows, settings, schema)
    if header is not None:
        return _trimmed(rows[header]), header + 1

    first = next((at for at, row in enumerate(rows) if not _is_title(row, width)), 0)
    where = f"{origin}, row {head[first][0]}"
    is_header = settings.header
    if is_header is None:
        is_header = _is_header(where, rows[first], rows[first + 1 :], settings)
        if is_header and settings.columns:
            raise InputError(
                f"{where} looks like a header, but its names ({listing(rows[first])}) are not "
                "those of data.columns. Set data.header to true to replace them, or to false if "
                "this row is data."
            )
    if is_header and not settings.columns:
        return _trimmed(rows[first]), first + 1

    # An empty last cell in every row is a closing delimiter, unless a column is expected there.
    whole = usual_width(rows)
    if (settings.columns or schema) and whole in map(len, layouts(whole, settings, schema)):
        width = whole
    names = names_by_position(origin, width, settings, schema)
    if is_header:
        return names, first + 1
    # With no header to mark the start, only a lone phrase is surely not a row with many gaps.
    first = next(at for at, row in enumerate(rows) if at == first or sum(map(bool, row)) > 1)
    for number, cells in head[:first]:
        log.warning("%s, row %d is skipped as a title: %s.", origin, number, quote("".join(cells)))
    return names, first


def extra_header_rows(body: Sequence[Row], settings: TableSettings) -> int:
    """Counts the first rows that hold only words that never come again, as in a survey's export."""
    rows, gaps = [[tidy(cell) for cell in cells] for _, cells in body], number_gaps(settings)

    def is_header(at: int) -> bool:
        cells = {place: cell for place, cell in enumerate(rows[at]) if cell not in gaps}
        if any(map(looks_numeric, cells.values())):
            return False
        regular = 0
        for place, cell in cells.items():
            below = [row[place] for row in rows[at + 1 :] if place < len(row)]
            if cell in below:
                return False
            is_numeric = 2 * sum(map(looks_numeric, below)) > len(below)
            regular += is_numeric or 4 * len(set(below)) <= len(below)
        return regular >= 2

    return len(list(takewhile(is_header, range(min(_EXTRA_HEADERS, len(rows) - 20)))))


def usual_width(rows: Sequence[list[str]]) -> int:
    """Returns the row length that accounts for the most cells."""
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length] * length, length))


def _filled_width(rows: Sequence[list[str]]) -> int:
    return min(usual_width(rows), max(1, *(len(_trimmed(row)) for row in rows)))


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]


def _row_of_known_names(
    rows: Sequence[list[str]], settings: TableSettings, schema: Schema | None
) -> int | None:
    """Returns the index of the first row with the most expected names, if it has over half."""
    features = [column.name for column in schema.columns] if schema else []
    required = [*filter(None, [settings.label]), *settings.categorical, *settings.categories]
    expected = settings.inputs(features) or settings.columns or settings.inputs(required)
    if settings.rename and not settings.columns:
        rows = [[renamed(cell, settings) for cell in row] for row in rows]
    # A number in a cell says nothing, even if a column is called that.
    keys = {column_key(name) for name in expected if not looks_numeric(name)}
    found = [len(keys.intersection(cell.casefold() for cell in row)) for row in rows]
    if 2 * max(found) <= len(keys):
        every = set(map(column_key, expected))
        return 0 if len(every) > 1 and every <= {cell.casefold() for cell in rows[0]} else None
    # Of the rows that tie, a title that mentions a name is narrower than the header.
    width = _filled_width(rows)
    best = [at for at, count in enumerate(found) if count == max(found)]
    return next((at for at in best if not _is_title(rows[at], width)), best[0])


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    if not filled:
        return True
    sparse = 2 * len(filled) <= width or len(row) < width
    return sparse and not looks_numeric(filled[0])


def _is_header(
    where: str, row: list[str], body: Sequence[list[str]], settings: TableSettings
) -> bool:
    """Returns whether `row` is a header, and raises if that cannot be told.

    A header has words above numbers, or else words that do not come again below.
    """
    gaps = number_gaps(settings)
    if 20 * body.count(row) <= len(body):  # files that were joined repeat their header
        body = [other for other in body if other != row]
    words_over_numbers, numbers, repeated, unique = 0, [], 0, 0
    for place, cell in enumerate(row):
        below = [other[place] for other in body if place < len(other)]
        below = [other for other in below if other not in gaps]
        if cell in gaps:
            continue
        if looks_numeric(cell):
            numbers.append(cell)
        elif 2 * sum(map(looks_numeric, below)) > len(below):
            words_over_numbers += 1
        elif cell in below:
            repeated += 1
        elif 2 * len(set(below)) <= len(below):  # a lone value among few that recur
            unique += 1

    if len(row) > 2 and numbers[:3] == ["0", "1", "2"] and _counts_up(numbers) and not repeated:
        return True  # how pandas heads columns that have no names
    if words_over_numbers > len(numbers):
        return True
    if numbers and not words_over_numbers:
        if not (unique and not repeated and len(body) >= 20 and _counts_up(numbers)):
            return False
    elif not words_over_numbers:
        if repeated > unique or not body or (settings.columns and not unique):
            return False
        if unique and not repeated:
            return True
    raise InputError(
        f"{where} could be a header or data: {listing(row)}. Set data.header to true or false."
    )


def _counts_up(cells: Sequence[str]) -> bool:
    """Returns whether these are whole numbers at even steps, like years or wavelengths."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    return len(steps) == 1 and steps.pop() > 0
