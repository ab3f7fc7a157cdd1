"""Reads dates as numbers of days, counted as a spreadsheet does so that its exports agree."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from math import nan

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.marks import settles
from robfed_client.reading.table import Table, Text
from robfed_common.data.expressions import DAY_ZERO
from robfed_common.data.facts import Trait
from robfed_common.data.records import Categorical
from robfed_common.data.spelling import quote, tidy
from robfed_common.errors import InputError

DATE = re.compile(r"(\d{1,4}[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9}[-. ]+\d\d?)[-/., ]+\d.*")

_ISO = re.compile(r"\d{4}-\d\d-\d\d")

_ORDERS = {"%d %m %Y": Trait.DAY_FIRST, "%m %d %Y": Trait.MONTH_FIRST}
_DAYS = (*_ORDERS, "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SEPARATORS = re.compile(r"[-/., ]+")

_SAMPLE = 100  # different cells, by which a column's format is told

_Reader = Callable[[str], datetime]


def read_dates(
    table: Table, name: str, text: Text, gaps: Collection[str], given: str | None, learned: int
) -> tuple[NDArray[np.float64], Trait] | None:
    """Returns the days and their notation, or None unless one format fits every cell.

    `given` is data.date_format, and `learned` is the notation that a model was trained on.
    """
    readings = _readings([(partial(_exactly, given), Trait(0))], text, gaps) if given else []
    readings = readings or _readings(_usual_readers(), text, gaps)
    if not readings:
        return None
    (days, order), *others = [each for each in readings if each[1] & learned] or readings
    is_learned = order == learned & (Trait.DAY_FIRST | Trait.MONTH_FIRST)
    if order and not is_learned and (at := _unsettled(days)) is not None:
        raise InputError(
            f"{table.place(name, at)}: in {quote(next(islice(text, at, None)))}, the day or "
            'the month could come first. Set data.date_format, such as "%d/%m/%Y".'
        )
    return days, Trait.DATES if others else Trait.DATES | order


def check_stray_among_dates(
    table: Table, name: str, column: Categorical, given: str | None
) -> None:
    """Refuses a column that is read as categories although most of its cells are dates."""
    counts = dict(zip(column.values, column.counts().tolist(), strict=True))
    if 2 * sum(counts[value] for value in counts if DATE.fullmatch(value)) <= sum(counts.values()):
        return
    sample = column.seen()[:_SAMPLE]

    def fitting(reader: _Reader) -> int:
        return sum(counts[value] for value in sample if _day(reader, value) is not None)

    best = max(_all_readers(given), key=fitting)
    if 2 * fitting(best) <= sum(map(counts.__getitem__, sample)):
        return
    strays = [code for code, value in enumerate(column.values) if _day(best, value) is None]
    if strays:
        at = int(np.isin(column.codes, strays).argmax())
        raise InputError(
            f"{table.place(name, at)}: {quote(column.values[column.codes[at]])} is not written "
            "like the other dates. Correct it, list it in data.missing if it means no value, or "
            "list the column in data.categorical or data.ignore."
        )


def lone_date(cell: str, given: str | None) -> float | None:
    """Returns the days of a cell that is read on its own, or None if it is no date.

    It returns NaN where the day or the month could come first.
    """
    if given and (days := _day(partial(_exactly, given), cell)) is not None:
        return days
    if not DATE.fullmatch(cell):
        return None
    if (days := _day(_iso, cell)) is not None:
        return days
    readers = _usual_readers(times=_TIMES[1:] if ":" in cell else _TIMES[:1])
    found = {days for reader, _ in readers if (days := _day(reader, cell)) is not None}
    return nan if len(found) > 1 else min(found, default=None)


def _usual_readers(times: Sequence[str] = _TIMES) -> list[tuple[_Reader, Trait]]:
    loose = [
        (partial(_loosely, day + time), _ORDERS.get(day, Trait(0)))
        for day in _DAYS
        for time in times
    ]
    return [(_iso, Trait(0)), *loose]


def _all_readers(given: str | None) -> list[_Reader]:
    usual = [reader for reader, _ in _usual_readers()]
    return [partial(_exactly, given), *usual] if given else usual


def _unsettled(days: NDArray[np.float64]) -> int | None:
    """Returns the index of a date that reads both ways, unless enough others show the order."""
    rows = np.flatnonzero(~np.isnan(days))
    dates = np.datetime64(DAY_ZERO.date()) + np.floor(days[rows]).astype("timedelta64[D]")
    months = dates.astype("datetime64[M]")
    day, month = (dates - months).astype(int) + 1, months.astype(int) % 12 + 1
    doubtful = rows[(day <= 12) & (day != month)]
    return None if settles(int((day > 12).sum()), len(doubtful)) else int(doubtful[0])


def _day(reader: _Reader, cell: str) -> float | None:
    """Returns a cell's days, or None if it is not in the reader's format."""
    try:
        moment = reader(cell)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - DAY_ZERO) / timedelta(days=1)


def _readings(
    readers: Sequence[tuple[_Reader, Trait]], text: Text, gaps: Collection[str]
) -> list[tuple[NDArray[np.float64], Trait]]:
    """Returns the days and notation from each reader that fits every cell.

    If the ISO reader fits, no later one is tried.
    """
    readings = []
    for reader, order in readers:
        try:
            days = np.concatenate([_days(reader, block, gaps) for block in text.blocks])
        except ValueError:
            continue
        readings.append((days, order))
        if reader is _iso:
            break
    return readings


def _days(reader: _Reader, block: str, gaps: Collection[str]) -> NDArray[np.float64]:
    cells, days = block.split("\n"), {}
    for cell in dict.fromkeys(cells):
        days[cell] = nan if (written := tidy(cell)) in gaps else _day(reader, written)
        if days[cell] is None:
            raise ValueError(cell)
    return np.fromiter(map(days.__getitem__, cells), np.float64, len(cells))


def _iso(cell: str) -> datetime:
    if not _ISO.match(cell):  # ISO also has forms that are as likely to be codes
        raise ValueError(cell)
    return datetime.fromisoformat(cell)


def _exactly(pattern: str, cell: str) -> datetime:
    moment = datetime.strptime(cell, pattern)
    # Left to itself, strptime would find a date in many a plain number.
    if cell.isdecimal() and (moment.strftime(pattern) != cell or abs(moment.year - 2000) > 200):
        raise ValueError(cell)
    return moment


def _loosely(pattern: str, cell: str) -> datetime:
    return datetime.strptime(_SEPARATORS.sub(" ", cell), pattern)
