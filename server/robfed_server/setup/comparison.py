"""Compares one column across sites, for signs of other units, codes or spellings.

Each site is set beside a typical one. Any claim may be a lie, so a finding only ever warns.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import hypot, sqrt

from robfed_common.data.facts import Trait
from robfed_common.data.findings import Finding
from robfed_common.data.profile import ColumnProfile
from robfed_common.data.spelling import likeness, listing, quote

Reports = Mapping[str, ColumnProfile]

# A finding, and the sites that it is about.
Located = tuple[Finding, list[str]]

_FEW_ROWS = 5
_MANY_ROWS = 30
_FEW_CATEGORIES = 6

# Columns whose numbers are no measurements, or whose mean a missing code has spoiled.
_UNMEASURED = (
    Trait.MISSING_CODE | Trait.SERIAL_NUMBERS | Trait.PEOPLE | Trait.COMPACT_DATES | Trait.UNTOLD
)


def compare(name: str, reports: Reports, *, is_number: bool) -> Iterator[Located]:
    """Yields findings for the sites whose column is empty, or differs from a typical site's."""
    empty = [site for site, column in reports.items() if not column.present]
    filled = {site: column for site, column in reports.items() if column.present >= _FEW_ROWS}
    if empty and filled:
        seen = f"is empty in the training rows, though {listing(filled, 3)} filled it in"
        yield Finding(name, seen, "Check the export, or list it in data.ignore."), empty
    if is_number:
        yield from _numbers(name, {s: c for s, c in filled.items() if not c.traits & _UNMEASURED})
    else:
        yield from _categories(name, {s: c for s, c in filled.items() if c.categories})


def _numbers(name: str, reports: Reports) -> Iterator[Located]:
    varying = sorted((c.mean, site) for site, c in reports.items() if not _is_constant(c))
    if not varying:
        return
    anchor = varying[(len(varying) - 1) // 2][1]
    usual, against = reports[anchor], f"at {quote(anchor)}"
    scaled: dict[bool, list[str]] = {False: [], True: []}
    for site, column in reports.items():
        if _is_stuck(column, usual):
            value = f"{column.mean:.6g}"
            seen = f"is {value} in every row, against {_summary([usual])} {against}"
            setting = f"missing_in = {{ {quote(name)} = [{value}] }}"
            yield Finding(name, seen, f"If that means no value, give that site {setting}."), [site]
        elif _has_other_codes(column, usual):
            own, theirs = (", ".join(map(str, _codes(each))) for each in (column, usual))
            yield (
                Finding(name, f"is coded {own}, against {theirs} {against}", _recode(name)),
                [site],
            )
        elif _has_other_unit(column, usual):
            scaled[column.deviation > usual.deviation].append(site)
    for sites in filter(None, scaled.values()):
        columns = [reports[site] for site in sites]
        seen = f"is {_summary(columns)}, against {_summary([usual])} {against}"
        remedy = f"If the units differ, give one side factors = {{ {quote(name)} = FACTOR }}."
        if (columns[0].traits | usual.traits) & Trait.DATES:
            remedy = 'If both are dates, set data.date_format, such as "%Y%m%d".'
        yield Finding(name, seen, remedy), sites


def _categories(name: str, reports: Reports) -> Iterator[Located]:
    """Yields a finding for each site whose categories differ from a typical site's.

    Rare categories come and go by chance, so each side must lack a common one of the other.
    """
    reports = {site: column for site, column in reports.items() if column.present >= _MANY_ROWS}
    if len(reports) < 2:
        return
    held = {site: frozenset(map(likeness, c.categories)) for site, c in reports.items()}
    commonest = Counter(held.values()).most_common(1)[0][0]
    anchor = next(site for site in held if held[site] == commonest)

    def only(site: str, other: str) -> list[str]:
        categories = reports[site].categories
        common = categories[: 3 if len(categories) <= _FEW_CATEGORIES else 1]
        return [category for category in common if likeness(category) not in held[other]]

    for site in reports:
        if (own := only(site, anchor)) and (theirs := only(anchor, site)):
            seen = f"has {listing(own)}, where {quote(anchor)} has {listing(theirs)}"
            yield Finding(name, seen, _recode(name)), [site]


def opposed(name: str, reports: Reports) -> Iterator[Located]:
    """Yields a finding if the column rises with the label at some sites and falls at others.

    `reports` must come from sites whose label is a number, or has the same two classes.
    """
    sides = {
        verb: [site for site, column in reports.items() if column.traits & trait]
        for verb, trait in (("falls", Trait.FALLS), ("rises", Trait.RISES))
    }
    (verb, few), (other, many) = sorted(sides.items(), key=lambda side: len(side[1]))
    if few:
        seen = f"{verb} with the label, and {other} with it at {listing(many, 3)}"
        remedy = "If it or the label is coded the other way round, give that site a `recode`."
        yield Finding(name, seen, remedy), few


def _is_constant(column: ColumnProfile) -> bool:
    return column.deviation <= 1e-13 * abs(column.mean)


def _is_stuck(column: ColumnProfile, usual: ColumnProfile) -> bool:
    """Returns whether the column is constant at this site, and unlikely to be so by chance.

    A rare event may simply not occur at a small site.
    """
    if not _is_constant(column):
        return False
    error = usual.deviation / sqrt(column.present)
    is_measured = (
        not _codes(usual) and column.present >= _MANY_ROWS and usual.deviation < usual.mean
    )
    return is_measured or abs(column.mean - usual.mean) > 5 * error


def _codes(column: ColumnProfile) -> tuple[int, ...]:
    """Returns the column's integer codes, if it has any.

    Where a site lists none, the mean and deviation still reveal two adjacent codes.
    """
    low, share = divmod(column.mean, 1)
    is_binary = share > 0 and abs(share * (1 - share) - column.deviation**2) < 1e-9
    return column.codes or ((int(low), int(low) + 1) if is_binary else ())


def _has_other_codes(column: ColumnProfile, usual: ColumnProfile) -> bool:
    own, theirs = set(_codes(column)), set(_codes(usual))
    if not (own - theirs and theirs - own):
        return False
    return _significance(column, usual) > 4 or (
        len(own) == len(theirs) == 2 and min(column.present, usual.present) >= _MANY_ROWS
    )


def _has_other_unit(column: ColumnProfile, usual: ColumnProfile) -> bool:
    """Returns whether the column seems to be in another unit than at the typical site.

    The thresholds pass sites as unlike as red and white wine, and catch pounds for kilograms.
    """
    if _is_constant(column) or (_codes(column) and _codes(usual)):
        return False
    if column.traits & usual.traits & Trait.DATES:
        return False  # sites enrol in different years
    small, large = sorted((column, usual), key=lambda each: each.deviation)
    spread = large.deviation / small.deviation
    if spread > 3 and 0 < 4.5 * small.magnitude < large.magnitude:
        return True  # a mean near 0, or a long tail, hides this from the tests below
    if _significance(column, usual) < 5:
        return False
    shift = abs(large.mean - small.mean) / (hypot(large.deviation, small.deviation) / sqrt(2))
    size = large.mean / small.mean if small.mean else 0.0
    is_scaled = 1 / 1.3 < size / spread < 1.3 and size > 1.3
    return shift > 3 or (is_scaled and (shift > 2 or size > 2.2)) or (size > 4.5 and spread > 3)


def _significance(one: ColumnProfile, other: ColumnProfile) -> float:
    """Returns Welch's t statistic for the difference of two means."""
    error = hypot(*(column.deviation / sqrt(column.present) for column in (one, other)))
    return abs(one.mean - other.mean) / max(error, 1e-300)


def _summary(columns: Sequence[ColumnProfile]) -> str:
    first, means = columns[0], sorted(column.mean for column in columns)
    note = " (45% is read as 0.45)" if first.traits & Trait.PERCENT else ""
    note = " (dates, as days)" if first.traits & Trait.DATES else note
    if len(columns) > 1:
        return f"{means[0]:.4g} to {means[-1]:.4g} on average{note}"
    return f"{first.mean:.4g} ± {first.deviation:.3g}{note}"


def _recode(name: str) -> str:
    return f"If they mean the same, give that site recode = {{ {quote(name)} = {{ OLD = NEW }} }}."
