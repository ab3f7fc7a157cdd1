"""Findings about the data, in words: the column, the site, what was seen, and the remedy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robfed_common.data.facts import Trait
from robfed_common.data.missing_codes import missing_codes
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import as_number, listing, quote

# More numbers than this in a label are more likely measurements than classes.
_MOST_CLASSES = 20
_UNKNOWN = frozenset({"-", ".", "missing", "not known", "not recorded", "unk", "unknown"})

DOUBTS = {
    Trait.MISSING_CODE: (
        "holds {codes}, far from its other values",
        "If that means no value, set data.missing_in = {{ {column} = [{codes}] }}.",
    ),
    Trait.CODES: (
        "looks like codes, which lose their meaning as numbers",
        "If so, list it in data.categorical or data.ignore.",
    ),
    Trait.LISTS: (
        "holds what may be lists, such as '1,2', and they are read as decimal numbers",
        "If they are lists, name the column in data.categorical. If not, set data.decimal.",
    ),
    Trait.COMPACT_DATES: (
        "looks like dates, such as 20240423, and is read as plain numbers",
        'Set data.date_format = "%Y%m%d", and list any cell that is no date in data.missing_in.',
    ),
    Trait.SERIAL_NUMBERS: (
        "looks like an identifier",
        "If it is one, list it in data.ignore.",
    ),
    Trait.NAMES: (
        "has a new value in nearly every row, like an identifier, and is not used",
        "List it in data.ignore.",
    ),
    Trait.PEOPLE: (
        "looks like an identifier that several rows share",
        "If it names a person, set data.group = {column}. Otherwise one person's rows are both "
        "trained and tested on, and the scores are too good.",
    ),
    Trait.QUANTITIES: (
        "looks like dates, codes or numbers with units, and is read as categories",
        "Write it as plain numbers, set data.date_format, or list it in data.categorical or "
        "data.ignore.",
    ),
}


@dataclass(frozen=True)
class Finding:
    """One doubt about a column: what was seen, and the remedy.

    `column` is None for a label whose column has no known name.
    """

    column: str | None
    seen: str
    remedy: str

    def at(self, places: str, example: str = "") -> str:
        """Returns the finding as a message about `places`, which are files or sites."""
        subject = "The label" if self.column is None else f"Column {quote(self.column)}"
        return f"{subject} at {places} {self.seen}{example and f' ({example})'}. {self.remedy}"


def doubt(trait: Trait, column: str, codes: Iterable[float] = ()) -> Finding:
    """Returns the finding that puts a doubtful trait of a column into words."""
    fields = {"column": quote(column), "codes": ", ".join(f"{code:.15g}" for code in codes)}
    return Finding(column, *(text.format(**fields) for text in DOUBTS[trait]))


def label_findings(
    counts: Mapping[str, int], settings: TableSettings
) -> Iterator[tuple[Finding, Sequence[str]]]:
    """Yields the findings that each class's count of rows suggests, with the classes concerned."""
    if settings.classes:
        return
    numbers = {value: name for name in counts if (value := as_number(name)) is not None}
    values = np.array(sorted(numbers))
    if len(values) > _MOST_CLASSES or np.count_nonzero(values % 1) > _MOST_CLASSES // 2:
        remedy = (
            'To predict it as a number, set task.kind = "regress". Otherwise name a column of '
            "classes in data.label, or merge values in data.labels. If these are classes, list "
            "them in data.classes."
        )
        seen = f"looks like a measurement, and each of its {len(values):,} values is a class"
        yield Finding(settings.label, seen, remedy), list(counts)
        return
    names = [numbers[value] for value in values]
    codes = [names[at] for at in missing_codes(values, np.array([counts[n] for n in names]))]
    codes += [name for name in counts if name.casefold() in _UNKNOWN]
    if codes and len(counts) - len(codes) >= 2:
        column = "LABEL" if settings.label is None else quote(settings.label)
        remedy = (
            f"If that means no value, set data.missing_in = {{ {column} = [{listing(codes)}] }}."
        )
        yield Finding(settings.label, f"has {listing(codes)} as a class", remedy), codes
