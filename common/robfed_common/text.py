"""Keeps other people's text from acting as anything but text."""

import re
from collections.abc import Collection
from heapq import nsmallest

_NUMBER = re.compile(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?")


def spreadsheet_safe(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe stops it."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def printable(text: str, limit: int = 500) -> str:
    """One line with no control characters, fit for a log or a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:limit])


def some_names(names: Collection[str], most: int = 20) -> str:
    """The first few in order, and the number of the rest."""
    shown = ", ".join(nsmallest(most, names))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
