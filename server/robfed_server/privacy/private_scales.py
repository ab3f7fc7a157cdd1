"""Each column's mean and deviation, from the sites' noisy histograms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Vector
from robfed_common.data import magnitudes
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import column_key, quote

# A bin counts if it stands this many standard deviations above the noise. One false bin far out
# would mute the column.
SIGNIFICANCE = 5.5

# One column's bins give only a rough estimate of the noise, so a bin must then stand higher.
_CLEARLY = 8


def with_pooled_scales(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, Profile]:
    """Returns the profiles with each column's mean and deviation set to the pooled ones.

    Noise that hides a bin at one site cancels out over many.
    """
    profiles = _with_one_kind(profiles, max_byzantine)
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
    noise = _noise(list(means.values()))

    def pooled(column: ColumnProfile) -> ColumnProfile:
        if (own := means.get(column_key(column.name))) is None or not column.is_number:
            return column
        # A thin tail stands out only together with its neighbours.
        together = np.convolve(own, np.ones(3), "same") / 3**0.5
        is_real = (np.maximum(own, together) > SIGNIFICANCE * noise) & (own > 2 * noise)
        mean, deviation = magnitudes.moments(own * is_real) if is_real.any() else (0.0, 0.0)
        return replace(
            column, mean=mean, deviation=deviation if deviation > 1e-6 else magnitudes.MUTED
        )

    return {name: replace(p, columns=tuple(map(pooled, p.columns))) for name, p in profiles.items()}


def _with_one_kind(profiles: dict[str, Profile], max_byzantine: int) -> dict[str, Profile]:
    """Makes a column one of categories at every site, if some name any and the rest show nothing.

    A site at which the noise hides every word cannot tell that the column holds words, and so it
    sends bins of numbers, with only noise in them.
    """
    named: set[str] = set()
    shares: dict[str, list[Vector]] = {}
    for profile in profiles.values():
        for column in profile.columns:
            if not column.is_number:
                named.add(column_key(column.name))
            elif column.histogram:
                own = np.array(column.histogram) / profile.rows
                shares.setdefault(column_key(column.name), []).append(own)
    for key in named & shares.keys():
        rows = np.array(shares[key])
        bins = trimmed_column_means(rows, min(max_byzantine, (len(rows) - 1) // 2))
        if bins.max() > _CLEARLY * _noise(bins):
            named.remove(key)

    def settled(column: ColumnProfile) -> ColumnProfile:
        is_hidden = column.histogram and column_key(column.name) in named
        return (
            replace(column, is_number=False, deviation=0.0, histogram=()) if is_hidden else column
        )

    return {
        name: replace(profile, columns=tuple(map(settled, profile.columns)))
        for name, profile in profiles.items()
    }


def _noise(bins: ArrayLike) -> float:
    """Estimates the noise's standard deviation, from bins of which most are empty."""
    return 1.4826 * float(np.median(np.abs(bins)))


def muted_columns(schema: Schema) -> Iterator[str]:
    """Yields a warning for each column that the model will not use."""
    for column in schema.columns:
        if column.kind == "number" and column.is_muted:
            yield (
                f"The noise hides the scale of {quote(column.name)}. Give it in data.scales or, if "
                "the column holds words, list them in data.categories."
            )
        elif column.kind == "category" and not column.categories:
            yield f"No site names a category of {quote(column.name)}. List them in data.categories."
