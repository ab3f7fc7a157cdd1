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
    """Without padding, doubled spaces or invisible marks, and with accents composed."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def column_key(name: str) -> str:
    """Columns with equal keys are the same column."""
    return tidy(name).casefold()


def spell(value: object) -> str:
    """The one spelling of a class or category, under which `1`, `1.0` and ` 1 ` are equal."""
    text = tidy(str(value))
    if _WHOLE.fullmatch(text):
        number = float(text.replace(",", "."))
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
    return text


def likeness(text: str) -> str:
    """Equal for spellings that probably mean one thing, such as `>50K`, `>50k` and `>50K.`."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"(?<=[^\W\d])[ _-](?=\w)", "", plain).rstrip(".")


def alike(values: Iterable[str]) -> list[list[str]]:
    """The groups of two or more values that share a likeness."""
    groups: dict[str, list[str]] = {}
    for value in values:
        groups.setdefault(likeness(value), []).append(value)
    return [group for group in groups.values() if len(group) > 1]


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """The distinct values, by size if all are numbers and alphabetically otherwise."""
    ordered = sorted(set(values))
    if all(_DECIMAL.fullmatch(value) for value in ordered):
        ordered.sort(key=float)
    return tuple(ordered)


def as_number(text: str) -> float | None:
    """The value of a plain number within the limits."""
    return float(text) if _DECIMAL.fullmatch(text) and abs(float(text)) <= MAX_MAGNITUDE else None


def quote(text: str) -> str:
    """Short and free of control characters, so safe in a message or a log."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def listing(values: Iterable[str], most: int = 8) -> str:
    everything = list(values)
    shown = ", ".join(map(quote, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"
