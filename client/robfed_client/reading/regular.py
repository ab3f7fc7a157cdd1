"""Tells whether a text file is so regular that every CSV reader must split it alike."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from robfed_client.reading.delimited import Delimited

_STRETCH = 2**16  # no line is then over twice this, which is the `csv` module's limit for a cell

# DuckDB takes `1_000` and `+-1` for numbers.
_SPACED_DIGITS = re.compile(rb"_(?<=\d_)\d")


def regular_rows(source: Delimited, above: int, width: int) -> int | None:
    """Counts a file's lines below the first `above`, or returns None unless the file is regular.

    A regular file is UTF-8, and each of its lines is a row. The rows have `width` cells on average,
    no cell starts with a space, and a quote only ever encloses a whole cell.
    """
    sign, rows, delimiters = source.delimiter.encode(), 0, 0
    edge = re.escape(sign) + rb"\n"
    quoted = re.compile(rb'"(?<![^%b]")[^"\n]*+(?:""[^"\n]*+)*+"(?![^%b])' % (edge, edge))

    def unquoted(lines: bytes) -> bytes | None:
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n")
        if b"\r" in lines or b"\0" in lines or not lines.endswith(b"\n"):
            return None
        if not (lines.isascii() or _is_utf8(lines)):
            return None
        bare = quoted.sub(b"q", lines) if b'"' in lines else lines
        return None if b'"' in bare else bare

    with source.path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        if None in map(unquoted, islice(file, above)):
            return None
        for stretch in _stretches(file):
            if (bare := unquoted(stretch)) is None or _has_odd_number(stretch):
                return None
            if b" " in bare and (bare[:1] == b" " or sign + b" " in bare or b"\n " in bare):
                return None
            signs = np.frombuffer(bare, np.uint8)
            rows += int(np.count_nonzero(signs == ord("\n")))
            delimiters += int(np.count_nonzero(signs == ord(sign)))
    return rows if delimiters == rows * (width - 1) else None


def _stretches(file: BinaryIO) -> Iterator[bytes]:
    """Yields whole lines, many at a time. The last line gets one line feed, whatever it had."""
    while stretch := file.read(_STRETCH) + file.readline(_STRETCH):
        if file.read(1):
            file.seek(-1, 1)
            yield stretch
        else:
            yield stretch.rstrip(b"\r\n") + b"\n"


def _has_odd_number(text: bytes) -> bool:
    # A search for one byte is many times quicker than any other.
    return (b"+" in text and b"+-" in text) or (b"_" in text and bool(_SPACED_DIGITS.search(text)))


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeError:
        return False
    return True
