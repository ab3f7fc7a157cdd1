"""Each column's mean and deviation, from the sites' noisy histograms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.data import magnitudes
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import column_key, quote

# A bin counts if it stands this many standard deviations above the noise. One false bin far out
# would mute the column.
SIGNIFICANCE = 5.5

# The deviation of a column whose scale the noise hides. A guess that is too small would let it
# drown all others.
MUTED = float(magnitudes.EDGES[-1])


def with_pooled_scales(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, Profile]:
    """Returns the profiles with each column's mean and deviation set to the pooled ones.

    Noise that hides a bin at one site cancels out over many.
    """
    shares: dict[str, list[list[float]]] = {}
    for profile in profiles.values():
        for column in (column for column in profile.columns if column.histogram):
            own = [count / profile.rows for count in column.histogram]
            shares.setdefault(column_key(column.name), []).append(own)
    # A column that only liars describe must not set the level of noise.
    means = {
        key: trimmed_column_means(np.array(rows), min(max_byzantine, (len(rows) - 1) // 2))
        for key, rows in shares.items()
        if len(rows) > max_byzantine
    }
    if not means:
        return profiles
    noise = 1.4826 * np.median(np.abs(list(means.values())))  # most bins are empty

    def pooled(column: ColumnProfile) -> ColumnProfile:
        if (own := means.get(column_key(column.name))) is None or not column.is_number:
            return column
        # A thin tail stands out only together with its neighbours.
        together = np.convolve(own, np.ones(3), "same") / 3**0.5
        is_real = (np.maximum(own, together) > SIGNIFICANCE * noise) & (own > 2 * noise)
        mean, deviation = magnitudes.moments(own * is_real) if is_real.any() else (0.0, 0.0)
        return replace(column, mean=mean, deviation=deviation if deviation > 1e-6 else MUTED)

    return {name: replace(p, columns=tuple(map(pooled, p.columns))) for name, p in profiles.items()}


def muted_columns(schema: Schema) -> Iterator[str]:
    """Yields a warning for each column that the model will not use."""
    for column in schema.columns:
        if column.kind == "number" and np.isclose(column.deviation, MUTED):
            yield f"The noise hides the scale of {quote(column.name)}. Give it in data.scales."
        elif column.kind == "category" and not column.categories:
            yield f"No site names a category of {quote(column.name)}. List them in data.categories."
