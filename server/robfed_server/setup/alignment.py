"""One schema from the sites' profiles, of which up to `max_byzantine` may be lies."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from robfed_common.data.facts import NOTATION, Trait
from robfed_common.data.limits import MAX_CLASSES, MAX_MAGNITUDE
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.schema import CategoryColumn, NumberColumn, Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import alike, column_key, in_order, listing, quote
from robfed_common.errors import InputError
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_server.setup.checking import check
from robfed_server.setup.class_order import agree_order, keeps
from robfed_server.setup.pooling import pooled_moments, union_under_quota

# Quotas for names that too few sites hold for them to be certainly real. Each is how many such
# names the sites may add together.
CLASS_QUOTA = 20
CATEGORY_QUOTA = 500

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True)
class Alignment:
    """The agreed schema, with the warnings that arose.

    `mismatches` gives the reason for each site that cannot train under the schema.
    """

    schema: Schema
    warnings: tuple[str, ...]
    mismatches: dict[str, str]


def agree(
    profiles: Mapping[str, Profile],
    settings: TableSettings,
    max_byzantine: int,
    reference: Profile | None = None,
    *,
    is_noisy: bool = False,
) -> Alignment:
    """Agrees on one schema from the sites' profiles.

    The profiles must have passed `check_profile`. Their order does not matter.
    """
    outvoted = 2 * max_byzantine >= len(profiles)
    if outvoted and reference is None:
        raise InputError(
            f"{max_byzantine} liars among {len(profiles)} clients could outvote the rest. "
            "Give the coordinator clean rows in data.reference, or lower defense.max_byzantine."
        )
    sites = dict(sorted(profiles.items()))
    alignment = _Alignment(
        sites, settings, max_byzantine, reference, reference if outvoted else None
    )
    alignment.agree_label_type()
    layout = alignment.agree_layout()
    kinds = alignment.agree_kinds(layout)
    # Rare names must not take the model past its limit, or liars could stop the run with them.
    most_classes = MAX_MODEL_SIZE // (layout.width + len(kinds) + 1)
    target = alignment.agree_target() if settings.label_type == "number" else None
    classes = () if target else alignment.agree_classes(most_classes)
    categories = alignment.agree_categories(
        [name for name, number in kinds.items() if not number],
        MAX_MODEL_SIZE // max(len(classes), 1) - len(kinds) - 1,
    )
    columns = tuple(
        alignment.agree_scale(name) if number else categories[name]
        for name, number in kinds.items()
    )
    try:
        schema = Schema(classes=classes, columns=columns, matrix_width=layout.width, target=target)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join(
            [*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")]
        )
        raise InputError(
            f"No model fits these data ({reason}). Check data.label and data.ignore."
        ) from error
    findings = () if is_noisy else check(alignment.sites, schema, settings, max_byzantine)
    return Alignment(
        schema, (*alignment.warnings, *findings), dict(sorted(alignment.mismatches.items()))
    )


@dataclass
class _Alignment:
    """An alignment in progress.

    `sites` are those not excluded so far. `arbiter`, if there is one, decides what a vote otherwise
    would.
    """

    sites: dict[str, Profile]
    settings: TableSettings
    max_byzantine: int
    reference: Profile | None
    arbiter: Profile | None
    warnings: list[str] = field(default_factory=list)
    mismatches: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._columns = {site: _by_key(profile) for site, profile in self.sites.items()}
        self._reference_columns = _by_key(self.reference) if self.reference else {}

    def agree_label_type(self) -> None:
        """Excludes the sites whose labels are not of the configured type."""
        is_number = self.settings.label_type == "number"
        found, wanted = ("classes", "numbers") if is_number else ("numbers", "classes")
        odd = [site for site, profile in self.sites.items() if bool(profile.target) != is_number]
        self._exclude(
            dict.fromkeys(odd, f"has {found} for labels, not {wanted}"), "See data.label_type."
        )

    def agree_layout(self) -> Profile:
        """Returns a profile with the commonest columns, in their commonest order and spelling."""
        layout = self.arbiter
        if layout is None:
            shape = _commonest(map(_shape, self.sites.values()))
            fitting = [profile for profile in self.sites.values() if _shape(profile) == shape]
            names = _commonest(map(_names, fitting))
            layout = next(profile for profile in fitting if _names(profile) == names)
        self._exclude(
            {site: _difference(p, layout) for site, p in self.sites.items()},
            "Give every file the same columns: see a site's `rename`, data.label, data.columns "
            "and data.ignore.",
        )
        fixed = (*self.settings.categories, *self.settings.fills, *self.settings.scales)
        known = set(_by_key(layout))
        if layout.target and self.settings.label:
            known.add(column_key(self.settings.label))
        if unknown := [name for name in fixed if column_key(name) not in known]:
            raise InputError(f"[data] fixes {listing(unknown)}, which the sites do not have.")
        return layout

    def agree_kinds(self, layout: Profile) -> dict[str, bool]:
        """Returns whether each column holds numbers.

        A column whose kind is in doubt is left out.
        """
        kinds: dict[str, bool] = {}
        reasons: dict[str, str] = {}
        categorical = self.settings.categorical_keys
        for name in _names(layout):
            claims = {site: column.is_number for site, column in self._reports(name).items()}
            number = False if column_key(name) in categorical else self._kind(name, claims)
            if number is None:
                self.warnings.append(
                    f"Column {quote(name)} is left out: too few sites agree on whether it holds "
                    "numbers or words. List it in data.categorical, or the words in data.missing."
                )
                continue
            kinds[name] = number
            found, wanted = ("words", "numbers") if number else ("numbers", "words")
            for site in (site for site, claim in claims.items() if claim != number):
                reasons.setdefault(site, f"has {found} in column {quote(name)}, not {wanted}")
        self._exclude(
            reasons,
            "Give that site a `recode`, or list the column in data.categorical or its words in "
            "data.missing.",
        )
        return kinds

    def _kind(self, name: str, claims: Mapping[str, bool]) -> bool | None:
        trusted = self._reference_columns.get(column_key(name))
        if self.arbiter and trusted and trusted.present:
            return trusted.is_number
        votes = Counter(claims.values()).most_common()
        if not votes:
            return True
        # If liars alone could have cast the winning votes, they must not get an honest site
        # excluded.
        return votes[0][0] if len(votes) == 1 or votes[0][1] > self.max_byzantine else None

    def agree_classes(self, most: int) -> tuple[str, ...]:
        """Returns the agreed classes, and excludes the sites that have others."""
        held = {site: profile.classes for site, profile in self.sites.items()}
        if self.settings.classes:
            allowed, why = set(self.settings.classes), "which data.classes does not list"
        else:
            trusted = self.reference.classes if self.reference else ()
            most = min(most, MAX_CLASSES)
            allowed, _ = union_under_quota(held, trusted, self.max_byzantine, CLASS_QUOTA, most)
            why = "over its quota of classes that few others have"
        refused = {site: [c for c in held[site] if c not in allowed] for site in held}
        # A site with few classes of its own may have been crowded out of the quota by liars.
        crowded = sum(0 < len(bad) <= CLASS_QUOTA for bad in refused.values())
        self._exclude(
            {site: f"has the labels {listing(bad)}, {why}" for site, bad in refused.items() if bad},
            "Map them in data.labels, or list every class in data.classes.",
            spare=0 if self.settings.classes else min(crowded, self.max_byzantine),
        )
        if not self.settings.classes:
            # An excluded site's classes go with it.
            allowed = {*trusted, *(c for profile in self.sites.values() for c in profile.classes)}
        datasets = {site: own for site, own in self.sites.items() if own.width == 1}  # as `Items`
        voters = [self.arbiter] if self.arbiter and datasets else datasets.values()
        liars = 0 if self.arbiter else self.max_byzantine
        classes = agree_order(allowed, [profile.classes for profile in voters], liars)
        if odd := [site for site, own in datasets.items() if not keeps(own.classes, classes)]:
            self.warnings.append(
                f"The model's outputs are {listing(classes)}, in that order, and the data sets of "
                f"{listing(odd)} number them otherwise. To choose the order, list data.classes."
            )
        if len(classes) < 2:
            named = (
                f"Every row has the label {listing(classes)}"
                if classes
                else "No site names a class"
            )
            raise InputError(
                f"{named}. Check data.label. If the sites are too small to name their classes "
                "privately, list those in data.classes."
            )
        return classes

    def agree_categories(self, names: Sequence[str], most: int) -> dict[str, CategoryColumn]:
        """Returns the agreed categories of each named column."""
        fixed = {column_key(name): values for name, values in self.settings.categories.items()}
        keys = [column_key(name) for name in names if column_key(name) not in fixed]

        def pairs(columns: Mapping[str, ColumnProfile]) -> list[tuple[str, str]]:
            """Returns (column, category) pairs, with each column's commonest categories first."""
            ranked = [
                (rank, key, category)
                for key in keys
                for rank, category in enumerate(columns[key].categories if key in columns else ())
            ]
            return [(key, category) for _, key, category in sorted(ranked)]

        held = {site: pairs(self._columns[site]) for site in self.sites}
        trusted = pairs(self._reference_columns)
        allowed, over_quota = union_under_quota(
            held, trusted, self.max_byzantine, CATEGORY_QUOTA, most
        )
        self.warnings += [
            f"{site} has {count:,} categories over its quota; they count as missing. "
            "To keep them, list them in data.categories."
            for site, count in over_quota.items()
        ]
        found: dict[str, list[str]] = {key: [] for key in keys}
        for key, category in allowed:
            found[key].append(category)
        lists: dict[str, Sequence[str]] = {**fixed, **found}
        columns = {}
        for name in names:
            categories = in_order(lists[column_key(name)])
            columns[name] = CategoryColumn(name=name, categories=categories)
            if groups := alike(categories):
                self.warnings.append(
                    f"Column {quote(name)} has {listing(groups[0])} as separate categories. "
                    "If they are one, spell them alike, or fix the list in data.categories."
                )
        return columns

    def agree_target(self) -> NumberColumn:
        reports = [profile.target[0] for profile in self.sites.values()]
        is_fixed = column_key(self.settings.label or "") in map(column_key, self.settings.scales)
        is_alike = len({r.mean for r in reports}) == 1 and not any(r.deviation for r in reports)
        if is_alike and not is_fixed:
            raise InputError(f"Every row has the label {reports[0].mean:g}. Check data.label.")
        trusted = self.reference.target[0] if self.reference and self.reference.target else None
        name = self.settings.label or _commonest(report.name for report in reports)
        return self._scale(name, reports, trusted)

    def agree_scale(self, name: str) -> NumberColumn:
        trusted = self._reference_columns.get(column_key(name))
        return self._scale(name, list(self._reports(name).values()), trusted)

    def _scale(
        self, name: str, reports: Sequence[ColumnProfile], trusted: ColumnProfile | None
    ) -> NumberColumn:
        key = column_key(name)
        scales = {column_key(column): scale for column, scale in self.settings.scales.items()}
        fills = {column_key(column): fill for column, fill in self.settings.fills.items()}
        told = [each for each in reports if not each.traits & Trait.UNTOLD]
        mean, deviation = scales.get(key) or self._moments(name, told or reports, trusted)
        # The rounding error of a constant column must not be blown up into a feature.
        if key not in scales and deviation <= max(1e-13 * abs(mean), 1 / MAX_MAGNITUDE):
            deviation = max(1.0, 1e-6 * abs(mean))
        return NumberColumn(
            name=name,
            mean=mean,
            deviation=deviation,
            fill=fills.get(key, mean),
            notation=self._notation(reports),
        )

    def _notation(self, reports: Sequence[ColumnProfile]) -> int:
        """Returns the notation traits that the sites report for a column, as one bit mask.

        If sites write a column in both ways, the mask holds both, and so settles nothing.
        """
        claims = [column.traits for column in reports]
        counts = {trait.value: sum(bool(c & trait.value) for c in claims) for trait in NOTATION}
        found = [trait for trait, count in counts.items() if count]
        # What liars alone could have claimed must not decide how a later file is read.
        return sum(found) if max(counts.values()) > self.max_byzantine else 0

    def _moments(
        self, name: str, reports: Sequence[ColumnProfile], trusted: ColumnProfile | None
    ) -> tuple[float, float]:
        max_byzantine = self.max_byzantine
        too_few = len(reports) <= 2 * max_byzantine
        if too_few and trusted and trusted.is_number and trusted.present:
            return trusted.mean, trusted.deviation
        if not reports:
            self.warnings.append(f"Column {quote(name)} is empty at every site.")
            return 0.0, 1.0
        if too_few:
            self.warnings.append(
                f"Too few sites have values in column {quote(name)} to outvote a liar, who could "
                "mute it. Fix its scale in data.scales."
            )
        return pooled_moments(reports, max_byzantine)

    def _reports(self, name: str) -> dict[str, ColumnProfile]:
        """Returns the column's profile from each site that has any value in it."""
        key = column_key(name)
        columns = ((site, self._columns[site][key]) for site in self.sites)
        return {site: column for site, column in columns if column.present}

    def _exclude(self, reasons: Mapping[str, str], remedy: str, spare: int = 0) -> None:
        self.mismatches |= {site: reason for site, reason in reasons.items() if reason}
        self.sites = {site: p for site, p in self.sites.items() if site not in self.mismatches}
        if len(self.mismatches) > self.max_byzantine + spare or not self.sites:
            shown = "; ".join(f"{site} {why}" for site, why in sorted(self.mismatches.items())[:8])
            fitting = f" Those that fit: {listing(self.sites)}." if self.sites else ""
            raise InputError(f"The sites' data do not fit together: {shown}.{fitting} {remedy}")
        self.warnings += [f"{site} {why}. {remedy}" for site, why in reasons.items() if why]


def _commonest(items: Iterable[Item]) -> Item:
    return Counter(items).most_common(1)[0][0]


def _by_key(profile: Profile) -> dict[str, ColumnProfile]:
    return {column_key(column.name): column for column in profile.columns}


def _names(profile: Profile) -> tuple[str, ...]:
    return tuple(column.name for column in profile.columns)


def _shape(profile: Profile) -> tuple[int, frozenset[str]]:
    return profile.width, frozenset(_by_key(profile))


def _difference(profile: Profile, layout: Profile) -> str:
    """Describes how `profile` differs from `layout`, or returns "" if it does not."""
    if profile.width != layout.width:
        found, wanted = (
            f"a matrix {p.width:,} wide" if p.width else "named columns" for p in (profile, layout)
        )
        return f"has {found}, not {wanted}"
    own, agreed = _by_key(profile), _by_key(layout)
    lacks = [column.name for key, column in agreed.items() if key not in own]
    extra = [column.name for key, column in own.items() if key not in agreed]
    faults = {"lacks the columns": lacks, "has the extra columns": extra}
    return " and ".join(f"{fault} {listing(names)}" for fault, names in faults.items() if names)
