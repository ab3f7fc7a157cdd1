"""Finds the formulas of an xlsx sheet that no spreadsheet has calculated.

Programs that write workbooks store no result, which reads as an empty cell, or a 0 together with a
request to calculate everything on opening.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")


def uncalculated(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """Yields the row and column of each uncalculated formula, counted from 1."""
    with ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        member = posixpath.join("/xl", target).lstrip("/")
        asked = [each.get("fullCalcOnLoad") for each in book.iterfind("{*}calcPr")]
        placeholders = ("", "0") if {"1", "true"}.intersection(asked) else ("",)

        # A search is far quicker than parsing, and most sheets have no formulas.
        with archive.open(member) as file:
            if not any(map(_FORMULA.search, iter(lambda: file.read(2**20), b""))):
                return
        with archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    for cell in element.iterfind("{*}c[@r][{*}f]"):
                        result = cell.findtext("{*}v")
                        is_empty_text = cell.get("t") == "str" and result == ""
                        if (result or "") in placeholders and not is_empty_text:
                            yield _position(cell.attrib["r"])
                    element.clear()


def _position(reference: str) -> tuple[int, int]:
    letters, column = reference.rstrip("0123456789"), 0
    for letter in letters:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(reference[len(letters) :]), column
