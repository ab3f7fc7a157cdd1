"""When two pieces of text are the same name, and how to show text that we did not write."""

import re
import unicodedata
from collections.abc import Iterable

from robfed_common.data.limits import MAX_MAGNITUDE

_INVISIBLE = dict.fromkeys(map(ord, "\0\x1a\ufeff\u200b\u200e\u200f"))
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# An exponent counts only after a point: "1E5" is as likely a code as a number.
_WHOLE = re.compile(r"[+-]?\d+(\.0*|\.\d+[eE][+-]?\d{1,2}|,00?)", re.ASCII)


def tidy(text: str) -> str:
    """Removes padding, doubled spaces and invisible marks, and composes accents."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def column_key(name: str) -> str:
    """Returns the key by which names are compared. Columns with equal keys are the same column."""
    return tidy(name).casefold()


def spell(value: object) -> str:
    """Returns a class's or category's one spelling, so that `1`, `1.0` and ` 1 ` are equal."""
    text = tidy(str(value))
    if _WHOLE.fullmatch(text):
        number = float(text.replace(",", "."))
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return text


def likeness(text: str) -> str:
    """Returns a key shared by spellings that probably mean one thing: `>50K`, `>50k`, `>50K.`."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"(?<=[^\W\d])[ _-](?=\w)", "", plain).rstrip(".")


def alike(values: Iterable[str]) -> list[list[str]]:
    """Returns the groups of two or more values that share a likeness."""
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(likeness(value), []).append(value)
    return [group for group in groups.values() if len(group) > 1]


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """Returns the distinct values, by size if all are numbers and alphabetically otherwise."""
    ordered = sorted(set(values))
    if all(_DECIMAL.fullmatch(value) for value in ordered):
        ordered.sort(key=float)
    return tuple(ordered)


def as_number(text: str) -> float | None:
    """Returns the value of a plain number within the limits, and None for any other text."""
    return float(text) if _DECIMAL.fullmatch(text) and abs(float(text)) <= MAX_MAGNITUDE else None


def quote(text: str) -> str:
    """Quotes text for a message or a log: shortened, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def listing(values: Iterable[str], most: int = 8) -> str:
    """Quotes the first `most` values for a message, and says how many more there are."""
    everything = list(values)
    shown = ", ".join(map(quote, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"
