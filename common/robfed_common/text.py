"""Keeps other people's text from acting as anything but text."""

import re
from collections.abc import Collection
from heapq import nsmallest

_NUMBER = re.compile(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?")


def spreadsheet_safe(cell: str) -> str:
    """Puts an apostrophe before a cell that starts like a formula, so no spreadsheet runs it."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def printable(text: str, limit: int = 500) -> str:
    """Returns the text as one line with no control characters, fit for a log or a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:limit])


def some_names(names: Collection[str], most: int = 20) -> str:
    """Lists the first few names in order, and says how many more there are."""
    shown = ", ".join(nsmallest(most, names))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
