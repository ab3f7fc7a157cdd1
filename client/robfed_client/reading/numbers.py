"""How a column writes its numbers: decimal marks, thousands, signs, units and gaps."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from math import nan
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from robfed_client.reading.table import TYPED, Numerals, Text
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import tidy

# Cells that mean "missing" in any column.
GAPS = frozenset(
    {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N"}
)
# These mean "missing" only among numbers, since "-" and "None" are good categories.
NUMBER_GAPS = frozenset({"-", "--", "–", "—", ".", "None", "na", "n.a.", "N.A.", "NAN", "Null"})

OTHER_MARK = {".": ",", ",": "."}

# Pydantic's parser is over twice as fast as `float`, and rounds alike.
_FLOATS: TypeAdapter[list[float]] = TypeAdapter(Annotated[list[float], Field(fail_fast=True)])

_UNIT = "[$€£¥₹%]"
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{_UNIT})? ?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?\d[\d.,' ]*?)(?P<exponent>[eE][+-]?\d+)?"
    rf" ?(?P<after>{_UNIT})?(?(open)\)|(?P<late_sign>-)?)"
)
_DIGITS = {
    # Groups of two before the last are how India writes thousands.
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<gap>[{other}' ])(\d{{2,3}}(?P=gap))*\d{{3}})([{mark}]\d*)?"
    )
    for mark, other in OTHER_MARK.items()
}
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.I)
# Typographic signs and full-width forms. Unicode's own NFKC would also read 10² as 102.
_TYPOGRAPHY = str.maketrans("−–’", "--'") | {0xFEE0 + code: code for code in range(0x21, 0x7F)}


def number_gaps(settings: TableSettings) -> frozenset[str]:
    """Returns every spelling that means a missing value in a column of numbers."""
    return GAPS | NUMBER_GAPS | frozenset(settings.missing)


def parse_number(cell: str, mark: str) -> tuple[float, str] | None:
    """Returns the value and unit of a cell like `(1,234.50 €)`, or None if it is no number."""
    text = " ".join(cell.translate(_TYPOGRAPHY).split())
    if _INFINITY.fullmatch(text):
        return np.inf, ""
    parts = _DRESSED.fullmatch(text)
    if parts is None or not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    signs = [sign for sign in parts.group("open", "sign", "inner_sign", "late_sign") if sign]
    if len(signs) > 1:
        return None
    digits = re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(",", ".")
    value = float(digits + (parts["exponent"] or ""))
    unit = (parts["before"] or "") + (parts["after"] or "")
    return (value if signs in ([], ["+"]) else -value) / (100 if unit == "%" else 1), unit


def looks_numeric(cell: str) -> bool:
    return any(parse_number(cell, mark) for mark in OTHER_MARK)


@dataclass
class ParsedNumbers:
    """A column read as numbers. `values` is NaN at gaps and at words.

    `words` and `units` give the index of the first cell with each.
    """

    values: NDArray[np.float64]
    word_count: int = 0
    words: dict[str, int] = field(default_factory=dict)
    units: dict[str, int] = field(default_factory=dict)


def parse_numbers(
    text: Text, rows: int, mark: str, gaps: Collection[str], most_words: int
) -> ParsedNumbers:
    """Reads a column as numbers, and notes the words and units in it.

    It stops early, with the rest NaN, after `most_words` different words.
    """
    if isinstance(text, Numerals) and text.mark in (None, mark):
        return ParsedNumbers(text.values.copy())
    numbers = ParsedNumbers(np.full(rows, nan))
    as_nan = dict.fromkeys(gaps, "nan")
    start = 0
    for block in text.blocks:
        values = parse_plain(block, mark, as_nan)
        if values is None:
            values = _dressed(block.split("\n"), start, mark, gaps, numbers)
        elif "" not in numbers.units and not np.isnan(values).all():
            numbers.units[""] = start + int(np.isnan(values).argmin())
        numbers.values[start : start + len(values)] = values
        start += len(values)
        if len(numbers.words) > most_words:
            break
    return numbers


def parse_plain(block: str, mark: str, as_nan: dict[str, str]) -> NDArray[np.float64] | None:
    """Parses a block of bare numbers and gaps quickly, or returns None if it holds anything else.

    A block with an underscore is turned away, since the parser would take 1_2 for 12.
    """
    if OTHER_MARK[mark] in block or "_" in block:
        return None
    cells = block.replace(TYPED, "").replace(",", ".").split("\n")
    try:
        return np.fromiter(_FLOATS.validate_python(list(map(as_nan.get, cells, cells))), np.float64)
    except ValueError:
        return None


def _dressed(
    cells: list[str], start: int, mark: str, gaps: Collection[str], numbers: ParsedNumbers
) -> NDArray[np.float64]:
    """Parses cells the slow way, once for each different cell.

    Notes words and units in `numbers`.
    """
    values: dict[str, float] = {}
    words = set()
    for cell in dict.fromkeys(cells):
        values[cell] = nan
        if (name := tidy(cell)) in gaps:
            continue
        own_mark = "." if cell.startswith(TYPED) else mark
        if name not in numbers.words and (number := parse_number(name, own_mark)):
            values[cell], unit = number
            if unit not in numbers.units:
                numbers.units[unit] = start + cells.index(cell)
        else:
            words.add(cell)
            if name not in numbers.words:
                numbers.words[name] = start + cells.index(cell)
    numbers.word_count += sum(map(words.__contains__, cells))
    return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))
