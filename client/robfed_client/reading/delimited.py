"""Rows from CSV, TSV and their kin."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from robfed_client.reading.table import Row
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_SAMPLE_BYTES = 2**18
_SAMPLE_LINES = 200

# A table has too little prose to tell one code page from another, so only the commonest is listed.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass(frozen=True)
class Delimited:
    """A text file that is open. Its `rows` include the blank ones."""

    path: Path
    encoding: str
    delimiter: str
    rows: Iterator[Row]

    def line_counts(self) -> Iterator[int]:
        """Yields a running count of the file's lines.

        Counting is far quicker than splitting, so a file that is too long is refused in seconds.
        """
        lines = 0
        with self.path.open(encoding=self.encoding) as file:
            while stretch := file.read(_SAMPLE_BYTES):
                lines += stretch.count("\n")
                yield lines


@contextmanager
def open_delimited(path: Path, settings: TableSettings) -> Iterator[Delimited]:
    """Opens a text file, with the encoding and the delimiter that the settings or it give."""
    encoding = settings.encoding or _encoding(path)
    try:
        with path.open(encoding=encoding) as file:
            head = list(islice(file, _SAMPLE_LINES))
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            delimiter = settings.delimiter or likeliest_delimiter(head[settings.skip_rows :])
            lines: Iterable[str] = chain(head, file)
            # A strict reader refuses padding after a closing quote.
            padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')
            if any(map(padding.search, head)):
                lines = (padding.sub("", line) for line in lines)
            yield Delimited(path, encoding, delimiter, _split(path, lines, delimiter))
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text throughout. Set data.encoding, or save it as UTF-8."
        ) from error


def _encoding(path: Path) -> str:
    if not (sample := _telling_bytes(path)):
        return "utf-8"
    import chardet  # it takes a while to load

    name = chardet.detect(sample, max_bytes=2 * _SAMPLE_BYTES, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    if name is None:
        raise InputError(f"{path} is not Unicode or Windows-1252 text. Set data.encoding.")
    if not name.lower().startswith("utf"):
        log.warning("%s is read as %s. If it is not Western text, set data.encoding.", path, name)
    return name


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


def likeliest_delimiter(lines: list[str]) -> str:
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
