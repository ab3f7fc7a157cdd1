"""A profile for training, with no small count in it, and none that follows from it."""

from dataclasses import replace

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.records import Categorical, Column
from robfed_common.data.shard import Shard


def redacted(shard: Shard, min_count: int) -> Profile:
    """Returns the profile. Only the columns' scales follow from what this changes."""
    profile, train = shard.describe(), shard.train
    if min_count == 1:
        return profile
    table = train.features if isinstance(train.features, dict) else {}

    def redact(column: ColumnProfile, cells: Column | None) -> ColumnProfile:
        if column.present and profile.rows - column.present < min_count:
            column = replace(column, present=profile.rows)
        if cells is None or isinstance(cells, Categorical):
            return column
        if (usual := nearly_constant(cells, min_count)) is None:
            return column
        return replace(column, mean=usual, deviation=0.0, magnitude=0.0)

    return replace(
        profile,
        class_counts=_class_counts(profile.class_counts, min_count),
        columns=tuple(redact(column, table[column.name]) for column in profile.columns),
        target=tuple(redact(column, train.labels) for column in profile.target),
    )


def nearly_constant(cells: Vector, min_count: int) -> float | None:
    """Returns the value of all rows but a few, whose own the moments would give away."""
    values = cells[~np.isnan(cells)]
    if len(values) < min_count:
        return None
    middle = float(np.quantile(values, 0.5, method="lower"))
    return middle if 0 < np.count_nonzero(values != middle) < min_count else None


def _class_counts(counts: tuple[int, ...], min_count: int) -> tuple[int, ...]:
    """Raises each small count to `min_count`, at the cost of the largest, or else gives none."""
    raised = [count and max(count, min_count) for count in counts]
    if excess := sum(raised) - sum(counts):
        if max(raised) - excess < min_count:
            return (0,) * len(counts)
        raised[raised.index(max(raised))] -= excess
    return tuple(raised)
