"""Looks at each column of a site's file for signs that it is misread. It changes no value."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

import numpy as np

from robfed_client.reading.dates import DATE
from robfed_client.reading.marks import PAIR, Marks, are_lists
from robfed_client.reading.table import Cells, Text
from robfed_common.arrays import Indices, Vector
from robfed_common.data.facts import MAX_CODE, MAX_CODES, MIN_ROWS, ColumnFacts, Inspection, Trait
from robfed_common.data.findings import doubt, label_findings
from robfed_common.data.missing_codes import missing_codes
from robfed_common.data.profile import is_identifier
from robfed_common.data.records import Categorical, Column, is_present, sort_keys
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, in_order, listing

_SAMPLE = 5000  # cells of a column whose spelling is looked at
_ENOUGH = 10  # rows for an average to mean something

_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id|index|mrn)($|[\W_])|[a-z]I[dD]$|^Unnamed: 0$")
_PERSON_NAME = re.compile(
    r"(pat|patient|u?subj|subject|person|participant|respondent|customer|user|case|p(?=id))"
    r"[\W_]?(id|no|nr|nbr|num|number|code|key|name)?",
    re.I,
)
_CODE_NAME = re.compile(r"(^|[\W_])(zip|postcode|zipcode|icd\d*|code)($|[\W_])", re.I)
_QUANTITY = re.compile(r"\D{0,4}\d[\d.,: ]*\D{0,8}")
# A line with a leading zero, more digits than a float keeps, or an exponent with no point or sign.
_CODE = re.compile(r"\n(0\d[\d.]*+|\d{16,}+|\d++[eE]\d++)(?=\n)")


@dataclass
class Inspector:
    """Collects facts and findings about a file's columns as they are read."""

    origin: str
    settings: TableSettings
    marks: Marks
    labels: Column
    groups: Categorical | None
    _columns: dict[str, ColumnFacts] = field(default_factory=dict)
    _findings: list[str] = field(default_factory=list)
    _unshared: list[str] = field(default_factory=list)

    def result(self, unmatched_labels: tuple[str, ...]) -> Inspection:
        counts = {}
        if isinstance(self.labels, Categorical):
            counts = dict(zip(self.labels.values, self.labels.counts().tolist(), strict=True))
        own = [finding.at(self.origin) for finding, _ in label_findings(counts, self.settings)]
        findings = (*own, *self._findings)
        return Inspection(self._columns, unmatched_labels, findings, tuple(self._unshared))

    def ignored(self, name: str, cells: Cells) -> None:
        """Notes an ignored column that looks like an identifier which several rows share.

        Leaving such a column out does not keep a person's rows together.
        """
        if self.settings.group is None and names_people(name):
            counts = Counter(filter(str.strip, map(str, cells)))
            if _repeats(np.array(list(counts.values()))):
                self._note(Trait.PEOPLE, name, rows=0)

    def feature(self, name: str, cells: Cells, column: Column, notation: Trait) -> None:
        """Inspects a feature's column, and keeps its facts if enough rows have a value."""
        if isinstance(column, Categorical):
            facts = ColumnFacts(int(self._categories(name, column)))
        elif Trait.DATES in notation:
            facts = ColumnFacts(int(notation))
        else:
            facts = self._numbers(name, cells, column, notation)
        if np.count_nonzero(is_present(column)) >= MIN_ROWS:
            self._columns[name] = facts

    def unselected(self, name: str) -> None:
        """Notes that a column has values in a file of which `data.where` selects no row."""
        self._columns[name] = ColumnFacts(int(Trait.UNTOLD))

    def target(self, name: str, column: Vector, notation: Trait) -> None:
        """Inspects a label that is a number, and keeps its facts if enough rows have a value."""
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if counts.sum() >= MIN_ROWS:
            self._columns[name] = self._measurements(name, values, counts, notation)

    def _note(self, trait: Trait, name: str, rows: int, *examples: str) -> Trait:
        """Records a finding. Returns its trait if enough rows show it for it to leave the site."""
        self._findings.append(doubt(trait, name).at(self.origin, listing(examples[:2])))
        if rows >= MIN_ROWS:
            return trait
        self._unshared.append(self._findings[-1])
        return Trait(0)

    def _categories(self, name: str, column: Categorical) -> Trait:
        values, present = column.values, is_present(column)
        rows = int(present.sum())
        found = Trait(0)
        if self._groups_people(name, column.codes, present, column.counts()):
            found = self._note(Trait.PEOPLE, name, rows)
        if is_identifier(column):
            return found | self._note(Trait.NAMES, name, rows, *values[:2])
        if found or column_key(name) in self.settings.categorical_keys:
            return found
        if _mostly(DATE, values) or (len(values) > 20 and _mostly(_QUANTITY, values)):
            return self._note(Trait.QUANTITIES, name, rows, *values[:2])
        return found

    def _numbers(self, name: str, cells: Cells, column: Vector, traits: Trait) -> ColumnFacts:
        present = ~np.isnan(column)
        values, counts = np.unique(column if present.all() else column[present], return_counts=True)
        if not len(values):
            return ColumnFacts()
        rows, is_whole = int(counts.sum()), np.array_equal(values, np.floor(values))
        if is_whole and _are_dates(values, counts):
            return ColumnFacts(int(traits | self._note(Trait.COMPACT_DATES, name, rows)))
        if is_whole and self._groups_people(name, column, present, counts):
            return ColumnFacts(int(traits | self._note(Trait.PEOPLE, name, rows)))
        if is_whole and _is_serial(name, column[:1000]):
            return ColumnFacts(int(traits | self._note(Trait.SERIAL_NUMBERS, name, rows)))
        traits |= self._spelling(name, cells, values, traits) | self._direction(column, present)
        return self._measurements(name, values, counts, traits)

    def _measurements(
        self, name: str, values: Vector, counts: Indices, traits: Trait
    ) -> ColumnFacts:
        apart = missing_codes(values, counts)
        shared = tuple(float(values[at]) for at in apart if counts[at] >= MIN_ROWS)
        if apart:
            finding = doubt(Trait.MISSING_CODE, name, values[apart])
            self._findings.append(finding.at(self.origin, f"{counts[apart].sum():,} of its rows"))
            self._unshared += self._findings[-1:] if len(shared) < len(apart) else []
            traits |= Trait.MISSING_CODE if shared else 0
        is_coded = (
            len(values) <= MAX_CODES and not (values % 1).any() and np.abs(values).max() <= MAX_CODE
        )
        codes = tuple(map(int, values[counts >= MIN_ROWS])) if is_coded else ()
        return ColumnFacts(int(traits), codes, shared, _magnitude(values, counts))

    def _spelling(self, name: str, cells: Cells, values: Vector, notation: Trait) -> Trait:
        """Returns the doubts that a column's text raises and that its parsed numbers would hide."""
        sample = Counter(map(str.strip, islice(cells, _SAMPLE)) if isinstance(cells, Text) else ())
        if self.settings.decimal is None and Trait.DECIMAL_COMMA in notation:
            lists = [cell for cell in sample if "," in cell]
            if are_lists(lists) or (self.marks.is_proven(".") and all(map(PAIR.fullmatch, lists))):
                return self._note(Trait.LISTS, name, sum(sample[c] for c in lists), *lists)
        # 250.1 and 250.10 are two diagnoses and one number.
        padded = {c for c in sample if c[-1:] == "0" and "." in c and c[:-1] in sample}
        if found := padded.union(_CODE.findall("\n".join(["", *sample, ""]))):
            codes = [cell for cell in sample if cell in found]
            return self._note(Trait.CODES, name, sum(sample[cell] for cell in codes), *codes)
        is_long = not isinstance(cells, Text) and cells.dtype.kind in "iu" and values[-1] > 2**53
        if is_long or (len(values) > 2 and _CODE_NAME.search(name)):
            return self._note(Trait.CODES, name, len(values))
        return Trait(0)

    def _direction(self, column: Vector, present: np.ndarray) -> Trait:
        numbers, outcomes = column, self._outcomes
        if not (known := present & ~np.isnan(outcomes)).all():
            numbers, outcomes = numbers[known], outcomes[known]
        rarer = min(ones := np.count_nonzero(outcomes), len(outcomes) - ones)
        if isinstance(self.labels, Categorical) and rarer < _ENOUGH:
            return Trait(0)
        correlation = _correlation(numbers, outcomes)
        independent = min(len(numbers), len(self.groups.values if self.groups else numbers))
        if abs(correlation) < max(0.15, 4 / np.sqrt(max(independent, 1))):
            return Trait(0)
        return Trait.RISES if correlation > 0 else Trait.FALLS

    @cached_property
    def _outcomes(self) -> Vector:
        """The label if it is a number, or else whether a row is of the second of two classes."""
        if not isinstance(labels := self.labels, Categorical):
            return labels
        if len(labels.values) != 2:
            return np.full(len(labels), np.nan)
        second = labels.values.index(in_order(labels.values)[1])
        return np.where(is_present(labels), labels.codes == second, np.nan)

    def _groups_people(
        self, name: str, keys: np.ndarray, present: np.ndarray, counts: Indices
    ) -> bool:
        """Returns whether a column seems to identify people who have several rows.

        It does by its name, or because rows with one value share their label and others do not.
        """
        if self.settings.group is not None or not _repeats(counts):
            return False
        if names_people(name):
            return True
        order = np.flatnonzero(present)[np.argsort(keys[present], kind="stable")]
        is_within, agrees = np.diff(keys[order]) == 0, np.diff(sort_keys(self.labels)[order]) == 0
        within, between = agrees[is_within], agrees[~is_within]
        if min(len(within), len(between)) < 2 * _ENOUGH:
            return False
        is_typical = np.median(counts) > 1  # and not just one common value, such as 0
        return bool(is_typical and within.mean() > 0.98 and between.mean() < 0.8)


def _correlation(one: Vector, other: Vector) -> float:
    """Returns Pearson's correlation, or 0 if too few rows show it."""
    if len(one) < 2 * _ENOUGH:
        return 0.0
    one, other = one - one.mean(), other - other.mean()
    # BLAS's own threads would cost more than they save.
    dot = partial(np.einsum, "i,i")
    scale = np.sqrt(dot(one, one) * dot(other, other))
    return float(dot(one, other) / scale) if scale else 0.0


def names_people(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name) or _PERSON_NAME.fullmatch(name))


def _repeats(counts: Indices) -> bool:
    """Returns whether there are many values, and enough rows share one to inflate a score."""
    return len(counts) >= _ENOUGH and bool(counts[counts > 1].sum() >= 0.05 * counts.sum())


def _is_serial(name: str, sample: Vector) -> bool:
    distinct = len(np.unique(sample)) / len(sample)
    counts = len(sample) >= 30 and (np.diff(sample) == 1).all()
    serial = len(sample) >= 100 and distinct > 0.995 and sample.min() >= 1000
    return bool(counts or serial or (distinct > 0.5 and _IDENTIFIER_NAME.search(name)))


def _are_dates(values: Vector, counts: Indices) -> bool:
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    fits = (abs(year - 2000) <= 100) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)
    return bool(fits.mean() >= 0.9 and counts[fits].sum() >= MIN_ROWS)


def _magnitude(values: Vector, counts: Indices) -> float:
    sizes, counts = np.abs(values[values != 0]), counts[values != 0]
    if counts.sum() < _ENOUGH:
        return 0.0
    return float(f"{np.exp(np.average(np.log(sizes), weights=counts)):.2g}")


def _mostly(pattern: re.Pattern[str], values: tuple[str, ...]) -> bool:
    return 2 * sum(pattern.fullmatch(value) is not None for value in values) > len(values)
