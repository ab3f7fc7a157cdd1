"""Rows from CSV, TSV and their kin."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from robfed_client.reading.table import Row
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

log = logging.getLogger("robfed")

_SAMPLE_BYTES = 2**18
_SAMPLE_LINES = 200

# What spreadsheets and databases export. Rarer code pages would only win by accident.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_ENCODINGS += ["cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949"]


@contextmanager
def delimited_rows(
    path: Path, settings: TableSettings
) -> Iterator[tuple[Iterator[Row], str, Iterator[int]]]:
    """Provides the rows, blank ones included, the delimiter, and a running count of the lines."""
    encoding = settings.encoding or _encoding(path)
    try:
        with path.open(encoding=encoding) as file:
            head = list(islice(file, _SAMPLE_LINES))
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            delimiter = settings.delimiter or _delimiter(head[settings.skip_rows :])
            lines: Iterable[str] = chain(head, file)
            # A strict reader refuses padding after a closing quote.
            padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
            if any(map(padding.search, head)):
                lines = (padding.sub("", line) for line in lines)
            yield _split(path, lines, delimiter), delimiter, _line_counts(path, encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text throughout. Set data.encoding, or save it as UTF-8."
        ) from error


def _line_counts(path: Path, encoding: str) -> Iterator[int]:
    """Yields a running count of the file's lines.

    Counting is far quicker than splitting, so a file that is too long is refused in seconds.
    """
    lines = 0
    with path.open(encoding=encoding) as file:
        while stretch := file.read(_SAMPLE_BYTES):
            lines += stretch.count("\n")
            yield lines


def _encoding(path: Path) -> str:
    from charset_normalizer import from_bytes

    # A table has too little prose to rank encodings by language, so the commonest one is preferred.
    matches = from_bytes(_telling_bytes(path), cp_isolation=_ENCODINGS, threshold=10)
    match = min(matches, key=_rarity, default=None)
    if match is None:
        raise InputError(f"{path} is not text in a common encoding. If it is, set data.encoding.")
    # These read the sample alike, but may differ on the rest of the file.
    name = min(match.could_be_from_charset, key=_ENCODINGS.index)
    if not name.startswith("utf"):
        log.warning(
            "%s is read as %s. If its accents come out wrong, set data.encoding.", path, name
        )
    return name


def _rarity(match: "CharsetMatch") -> tuple[bool, bool]:
    """Returns a sort key that puts valid UTF-8 first, however odd its text.

    Tidy Western text comes next, and then the rest.
    """
    fitting = () if "\0" in str(match)[:4] else match.could_be_from_charset
    return "utf_8" not in fitting, "cp1252" not in fitting or match.chaos > 0.2


def _telling_bytes(path: Path) -> bytes:
    """Returns the file's first stretch that is not plain ASCII.

    ASCII reads alike in every encoding, so it says nothing of which one is used.
    """
    with path.open("rb") as file:
        while stretch := file.read(_SAMPLE_BYTES):
            if b"\0" in stretch[:4]:
                return stretch  # wide characters, which a cut after a line feed would split
            stretch += file.readline(_SAMPLE_BYTES)
            if not stretch.isascii():
                return stretch
    return b""


def _delimiter(lines: list[str]) -> str:
    """Returns the delimiter that splits the most lines into the same number of cells."""
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def agreement(delimiter: str) -> tuple[int, bool]:
        counts = Counter(line.count(delimiter) for line in bare if delimiter in line)
        # A tie goes to a delimiter that occurs in a line with no comma, since commas may be decimal
        # marks.
        stands_alone = any(delimiter in line and "," not in line for line in bare)
        return max(counts.values(), default=0), stands_alone

    return max(",;\t|", key=agreement)


def _split(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # The standard reader keeps blank lines, so rows are numbered as a spreadsheet numbers them.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: a quote is left open or stands inside a cell ({error}). "
            f"Write an inner quote twice, or set data.delimiter if it is not {delimiter!r}."
        ) from error
