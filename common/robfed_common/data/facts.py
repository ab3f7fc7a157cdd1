"""What a site notices of its columns as it reads them. Only these facts go into its profile."""

from dataclasses import dataclass, field
from enum import IntFlag

# Nothing that rests on fewer rows than this leaves a site.
MIN_ROWS = 3

MAX_CODES = 12
MAX_CODE = 9999
MAX_MISSING_CODES = 4


class Trait(IntFlag):
    """The things that a site can report about a column, as flags.

    The list is closed, so that a site can send no text of its own. The values are on the wire.
    """

    # How the column is written.
    DATES = 1 << 0
    DAY_FIRST = 1 << 1
    MONTH_FIRST = 1 << 2
    DECIMAL_POINT = 1 << 3
    DECIMAL_COMMA = 1 << 4
    PERCENT = 1 << 5

    # Whether its numbers are clearly higher or lower in the second of two classes.
    RISES = 1 << 6
    FALLS = 1 << 7

    # Doubts, which `findings` puts into words.
    MISSING_CODE = 1 << 8
    CODES = 1 << 9
    LISTS = 1 << 10
    COMPACT_DATES = 1 << 11
    SERIAL_NUMBERS = 1 << 12
    NAMES = 1 << 13
    PEOPLE = 1 << 14
    QUANTITIES = 1 << 15

    # Too few rows hide a value in the mean and deviation, which then say only if it is constant.
    UNTOLD = 1 << 16


NOTATION = Trait.DAY_FIRST | Trait.MONTH_FIRST | Trait.DECIMAL_POINT | Trait.DECIMAL_COMMA


@dataclass(frozen=True)
class ColumnFacts:
    """The facts that a site reports about one column. Each is optional: its default says nothing.

    `codes` are the values of a column of a few whole numbers. `magnitude` is the geometric mean of
    the sizes of its numbers other than 0, to two digits.
    """

    traits: int = 0
    codes: tuple[int, ...] = ()
    missing_codes: tuple[float, ...] = ()
    magnitude: float = 0.0


@dataclass(frozen=True)
class Inspection:
    """The result of inspecting a whole file.

    `unmatched_labels` are the keys of data.labels that fewer than `MIN_ROWS` rows have.

    `findings` name the file and show its cells, so they stay at the site. `unshared` are those of
    them that the coordinator cannot tell from the profile.
    """

    columns: dict[str, ColumnFacts] = field(default_factory=dict)
    unmatched_labels: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    unshared: tuple[str, ...] = ()
