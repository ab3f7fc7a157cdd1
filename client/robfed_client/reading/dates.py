"""Reads dates as numbers of days, counted as a spreadsheet does so that its exports agree."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from math import nan

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.table import Table, Text
from robfed_common.data.facts import Trait
from robfed_common.data.spelling import quote, tidy
from robfed_common.errors import InputError

_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")

_ORDERS = {"%d %m %Y": Trait.DAY_FIRST, "%m %d %Y": Trait.MONTH_FIRST}
_DAYS = (*_ORDERS, "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SEPARATORS = re.compile(r"[-/., ]+")

_Reader = Callable[[str], datetime]


def read_dates(
    table: Table, name: str, text: Text, gaps: Collection[str], given: str | None, learned: int
) -> tuple[NDArray[np.float64], Trait] | None:
    """Returns the days and their notation, or None unless one format fits every cell.

    `given` is data.date_format, and `learned` is the notation that a model was trained on.
    """
    readings = _readings([(partial(_exactly, given), Trait(0))], text, gaps) if given else []
    if not readings:
        usual = [
            (partial(_loosely, day + time), _ORDERS.get(day, Trait(0)))
            for day in _DAYS
            for time in _TIMES
        ]
        readings = _readings([(_iso, Trait(0)), *usual], text, gaps)
    if not readings:
        return None
    (first, order), *others = [each for each in readings if each[1] & learned] or readings
    for other, _ in others:
        if (differs := np.abs(other - first) > 0).any():
            at = int(differs.argmax())
            raise InputError(
                f"{table.place(name, at)}: in {quote(next(islice(text, at, None)))}, the day or "
                'the month could come first. Set data.date_format, such as "%d/%m/%Y".'
            )
    return first, Trait.DATES if others else Trait.DATES | order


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
        days[cell] = nan
        if (written := tidy(cell)) not in gaps:
            moment = reader(written)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC)
            days[cell] = (moment - _DAY_ZERO) / timedelta(days=1)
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
