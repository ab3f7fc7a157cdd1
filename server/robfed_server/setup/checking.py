"""The check of the data before training: all that the sites' profiles show, within and across."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from robfed_common.data.facts import MIN_ROWS
from robfed_common.data.findings import DOUBTS, Finding, doubt, label_findings
from robfed_common.data.profile import Profile
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import alike, column_key, listing, quote
from robfed_server.setup.comparison import Located, Reports, compare, opposed

# How many findings about the same sites are spelled out. A liar can crowd out only the findings
# about itself.
_SPELLED_OUT = 12
_NAMED = 8

# A site lacks a class by more than chance if it should have had this many rows of it.
_EXPECTED_ROWS = 20

_MAP = "If they are coded differently, give that site a `recode`, or map them in data.labels."


def check(
    profiles: Mapping[str, Profile], schema: Schema, settings: TableSettings, max_byzantine: int
) -> list[str]:
    """Returns warnings about the sites' data.

    `profiles` are those of the sites that fit the schema.
    """
    if schema.target:
        found = list(_target(schema.target.name, profiles))
    else:
        found = list(_labels(profiles, schema, settings, max_byzantine))
    keyed = {site: {column_key(c.name): c for c in p.columns} for site, p in profiles.items()}
    ordered = [site for site, p in profiles.items() if p.target or len(p.classes) == 2]
    for column in schema.columns:
        name, key = column.name, column_key(column.name)
        reports = {site: columns[key] for site, columns in keyed.items()}
        found += _within(name, reports)
        found += compare(name, reports, is_number=column.kind == "number")
        if schema.target or len(schema.classes) == 2:
            found += opposed(name, {site: reports[site] for site in ordered})
    return _in_words(found, len(profiles))


def _within(name: str, reports: Reports) -> Iterator[Located]:
    for site, column in reports.items():
        for trait in (trait for trait in DOUBTS if column.traits & trait.value):
            yield doubt(trait, name, column.missing_codes), [site]


def _target(name: str, profiles: Mapping[str, Profile]) -> Iterator[Located]:
    reports = {site: profile.target[0] for site, profile in profiles.items()}
    yield from _within(name, reports)
    yield from compare(name, reports, is_number=True)


def _labels(
    profiles: Mapping[str, Profile], schema: Schema, settings: TableSettings, max_byzantine: int
) -> Iterator[Located]:
    label, tables = settings.label, bool(schema.columns)
    unmatched = [set(profile.unmatched_labels) for profile in profiles.values()]
    if keys := [key for key in settings.labels if all(key in each for each in unmatched)]:
        seen = f"has no {listing(keys)}, or under {MIN_ROWS} rows of it, though data.labels maps it"
        remedy = f"Check the spelling there. The classes are {listing(schema.classes)}."
        yield Finding(label, seen, remedy), list(profiles)

    counts = Counter(dict.fromkeys(schema.classes, 0))
    holders = defaultdict(list)
    for site, profile in profiles.items():
        for name, count in zip(profile.classes, profile.class_counts, strict=True):
            counts[name] += count
            holders[name].append(site)

    def holding(classes: Iterable[str]) -> list[str]:
        return sorted({site for name in classes for site in holders[name]})

    explained: set[str] = set()
    for group in alike(schema.classes):
        spellings = (f"{quote(n)} (at {listing(holders[n], 3) or 'no site'})" for n in group)
        seen = f"has {' and '.join(spellings)} as separate classes"
        yield Finding(label, seen, "If they are one, map them in data.labels."), holding(group)
        explained.update(group)
    if not tables:
        return
    for finding, classes in label_findings(counts, settings):
        yield finding, holding(classes) or list(profiles)
        explained.update(classes)
    if len(profiles) == 1:
        return
    rest = {name: count for name, count in counts.items() if name not in explained}
    if coded := list(_coded_differently(profiles, rest, label)):
        yield from coded
    elif not settings.classes and (
        rare := [name for name in rest if 0 < len(holders[name]) <= max(max_byzantine, 1)]
    ):
        yield Finding(label, f"has {listing(rare)}, which no other site has", _MAP), holding(rare)


def _coded_differently(
    profiles: Mapping[str, Profile], counts: Mapping[str, int], label: str | None
) -> Iterator[Located]:
    total = max(sum(counts.values()), 1)

    def lacks(profile: Profile) -> list[str]:
        own = set(profile.classes)
        absent = [name for name in counts if name not in own]
        expected = profile.rows * sum(counts[name] for name in absent) / total
        return absent if own and expected >= _EXPECTED_ROWS else []

    if lacking := {site: absent for site, p in profiles.items() if (absent := lacks(p))}:
        first, absent = next(iter(lacking.items()))
        same = [site for site in lacking if lacking[site] == absent]
        others = [site for site, p in profiles.items() if not set(absent).isdisjoint(p.classes)]
        own = listing(profiles[first].classes)
        seen = f"has {own} and lacks {listing(absent)}, which {listing(others, 3)} reported"
        yield Finding(label, seen, _MAP), same
    elif len(counts) == 2:
        yield from _swapped(profiles, max(counts), label)


def _swapped(profiles: Mapping[str, Profile], name: str, label: str | None) -> Iterator[Located]:
    """Yields a finding for sites whose two classes seem to be swapped.

    At such a site, one class is as common as the other is at a typical site.
    """
    shares = {
        site: profile.class_counts[profile.classes.index(name)] / profile.rows
        for site, profile in profiles.items()
        if name in profile.classes and profile.rows >= 2 * _EXPECTED_ROWS
    }
    if not shares:
        return
    anchor = sorted(shares, key=shares.__getitem__)[len(shares) // 2]
    usual = shares[anchor]
    if sites := [s for s, p in shares.items() if abs(p + usual - 1) < 0.1 and abs(p - usual) > 0.4]:
        own = f"is {quote(name)} in {shares[sites[0]]:.0%} of the rows"
        yield Finding(label, f"{own}, against {usual:.0%} at {quote(anchor)}", _MAP), sites


def _in_words(found: Iterable[Located], total: int) -> list[str]:
    merged, by_sites = defaultdict(list), defaultdict(list)
    for finding, sites in found:
        merged[finding].extend(sites)
    for finding, sites in merged.items():
        is_everywhere = not sites or len(sites) == total > _NAMED
        by_sites["every site" if is_everywhere else listing(sites, _NAMED)].append(finding)
    lines = []
    for place, findings in by_sites.items():
        lines += [finding.at(place) for finding in findings[:_SPELLED_OUT]]
        if rest := [finding.column or "the label" for finding in findings[_SPELLED_OUT:]]:
            lines.append(f"There is more at {place}, in {listing(rest)}. Mend those above first.")
    return lines
