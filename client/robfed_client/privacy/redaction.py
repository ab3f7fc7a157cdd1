"""A profile for training, with no small count in it, and none that follows from it."""

from dataclasses import replace

import numpy as np

from robfed_common.arrays import Indices, Vector
from robfed_common.data.persons import count_holders, holders_by_value, persons_of
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.records import Categorical, Column, is_present
from robfed_common.data.shard import Shard


def redacted(shard: Shard, min_count: int) -> Profile:
    """Returns the profile. Only the columns' scales follow from what this changes."""
    profile, train = shard.describe(), shard.train
    if min_count == 1:
        return profile
    table = train.features if isinstance(train.features, dict) else {}
    persons = persons_of(train)

    def redact(column: ColumnProfile, cells: Column | None) -> ColumnProfile:
        lacking = profile.rows - column.present
        if lacking and cells is not None:
            lacking = count_holders(~is_present(cells), persons)
        if column.present and lacking < min_count:
            column = replace(column, present=profile.rows)
        if cells is None or isinstance(cells, Categorical):
            return column
        usual = nearly_constant(cells, min_count, persons) if column.deviation else None
        if usual is None or np.count_nonzero(is_present(cells)) < min_count:
            return column
        return replace(column, mean=usual, deviation=0.0, magnitude=0.0)

    holders = {}
    if isinstance(labels := train.labels, Categorical):
        holders = dict(zip(labels.values, holders_by_value(labels, persons), strict=True))
    are_few = [0 < holders.get(name, 0) < min_count for name in profile.classes]
    return replace(
        profile,
        class_counts=_class_counts(profile.class_counts, are_few, min_count),
        columns=tuple(redact(column, table[column.name]) for column in profile.columns),
        target=tuple(redact(column, train.labels) for column in profile.target),
    )


def has_few_apart(cells: Vector, min_count: int, persons: Indices | None) -> bool:
    """Returns whether some persons, and fewer than `min_count`, differ from all the rest."""
    usual = nearly_constant(cells, min_count, persons)
    return usual is not None and bool((~np.isnan(cells) & (cells != usual)).any())


def nearly_constant(cells: Vector, min_count: int, persons: Indices | None = None) -> float | None:
    """Returns the value of all but under `min_count` persons, whose own the moments would show."""
    present = ~np.isnan(cells)
    if not len(values := cells if present.all() else cells[present]):
        return None
    # Such a value is also that of most of the first persons.
    firsts = slice(None) if persons is None else np.unique(persons[present], return_index=True)[1]
    voters = values[firsts][: 2 * min_count + 1]
    middle = float(np.quantile(voters, 0.5, method="lower"))
    return middle if count_holders(present & (cells != middle), persons) < min_count else None


def _class_counts(counts: tuple[int, ...], are_few: list[bool], min_count: int) -> tuple[int, ...]:
    """Gives a class of few persons `min_count` rows and the largest the rest, or gives none."""
    raised = [min_count if is_few else n for n, is_few in zip(counts, are_few, strict=True)]
    if excess := sum(raised) - sum(counts):
        largest = raised.index(max(raised))
        # To move one person's many rows would misstate the site's mix of classes.
        if are_few[largest] or raised[largest] - excess < min_count or excess < -min_count:
            return (0,) * len(counts)
        raised[largest] -= excess
    return tuple(raised)
