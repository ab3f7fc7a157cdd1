"""A site's profile in a study: enough to compare sites, and too coarse to subtract from a total."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from robfed_client.privacy.disclosure import identifies
from robfed_client.privacy.redaction import nearly_constant
from robfed_common.arrays import Indices, Vector
from robfed_common.data.facts import Trait
from robfed_common.data.persons import count_holders, count_persons, persons_of
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.records import Categorical, Column, Records
from robfed_common.data.shard import Shard

ROUNDING = 10  # of counts
# A mean and a deviation are given, to two digits, only of so many persons.
FEWEST_MEASURED = 20


def coarse_profile(shard: Shard, min_count: int) -> Profile:
    """Returns the profile with its figures rounded, and without what few persons hold."""
    if not len(shard.train):
        return _without_rows(shard.train, min_count)
    train, profile = shard.train, shard.describe()
    persons, table = persons_of(train), train.features if isinstance(train.features, dict) else {}
    assert train.labels is not None
    common = _common_levels(train.labels, persons, min_count)
    counts = {
        name: count // ROUNDING * ROUNDING
        for name, count in zip(profile.classes, profile.class_counts, strict=True)
        if name in common
    }

    def coarse(column: ColumnProfile, cells: Column) -> ColumnProfile:
        column = replace(column, present=_rounded_up(column.present))
        if not isinstance(cells, Categorical):
            return _coarse_numbers(column, cells, persons, min_count)
        named = set() if identifies(cells, 1) else _common_levels(cells, persons, min_count)
        return replace(column, categories=tuple(c for c in column.categories if c in named))

    return replace(
        profile,
        rows=_rounded_up(profile.rows),
        validation_rows=_rounded_up(profile.validation_rows),
        classes=tuple(counts),
        class_counts=tuple(counts.values()),
        columns=tuple(coarse(column, table[column.name]) for column in profile.columns),
        target=tuple(coarse(column, train.labels) for column in profile.target),
        min_count=min_count,
    )


def _without_rows(train: Records, min_count: int) -> Profile:
    """Returns the profile of a site with no selected row, which is that of a site with one."""

    def untold(name: str, cells: Column, *, has_values: bool) -> ColumnProfile:
        if isinstance(cells, Categorical):
            return ColumnProfile(name, False, ROUNDING, 0.0, 0.0, ())
        if has_values:
            return ColumnProfile(name, True, ROUNDING, 0.0, 1.0, (), Trait.UNTOLD.value)
        return ColumnProfile(name, True, 0, 0.0, 0.0, ())  # it may hold words at other sites

    assert isinstance(train.features, dict)
    assert train.labels is not None
    filled, label = train.inspection.columns, train.label_column or "label"
    target = untold(label, train.labels, has_values=True)
    return Profile(
        rows=ROUNDING,
        validation_rows=0,
        classes=(),
        class_counts=(),
        width=0,
        columns=tuple(untold(n, c, has_values=n in filled) for n, c in train.features.items()),
        unmatched_labels=train.inspection.unmatched_labels,
        target=(target,) if target.is_number else (),
        min_count=min_count,
    )


def _common_levels(cells: Column, persons: Indices | None, min_count: int) -> set[str]:
    if not isinstance(cells, Categorical):
        return set()
    counts = count_persons(cells.codes, max(len(cells.values), 1), persons)
    return {cells.values[at] for at in np.flatnonzero(counts >= min_count)}


def _coarse_numbers(
    column: ColumnProfile, cells: Vector, persons: Indices | None, min_count: int
) -> ColumnProfile:
    holders = partial(count_holders, persons=persons)

    def common(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(value for value in values if holders(cells == value) >= min_count)

    if not column.present:
        return column
    is_present = ~np.isnan(cells)
    codes = tuple(map(int, common(column.codes)))
    column = replace(column, codes=codes, missing_codes=common(column.missing_codes))
    usual = nearly_constant(cells, min_count, persons)
    if is_untold := holders(is_present) < max(FEWEST_MEASURED, 2 * min_count):
        column = replace(column, traits=column.traits | Trait.UNTOLD.value)
    if usual is not None and holders(cells == usual) >= min_count:
        return replace(column, mean=usual, deviation=0.0, magnitude=0.0)  # or those few would show
    if is_untold:
        return replace(column, mean=0.0, deviation=1.0, magnitude=0.0)
    if holders(is_present & (cells != 0)) < max(FEWEST_MEASURED, min_count):
        column = replace(column, magnitude=0.0)
    digits = 1 - math.floor(math.log10(column.deviation))
    return replace(
        column, mean=round(column.mean, digits), deviation=round(column.deviation, digits)
    )


def _rounded_up(count: int) -> int:
    return -(-count // ROUNDING) * ROUNDING
