"""Combining what sites say of their columns, when up to `liars` of them may lie."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.profile import ColumnProfile

Item = TypeVar("Item", bound=Hashable)


def pooled_moments(reports: Sequence[ColumnProfile], liars: int) -> tuple[float, float]:
    """The mean and deviation over all sites: exact with no liars, else within the honest range."""
    means = np.array([report.mean for report in reports])
    variances = np.array([report.deviation for report in reports]) ** 2
    if not liars:
        counts = [report.present for report in reports]
        mean = np.average(means, weights=counts)
        variance = np.average(variances + (means - mean) ** 2, weights=counts)
    elif len(reports) > 2 * liars:
        mean = np.sort(means)[liars:-liars].mean()
        variance = np.sort(variances + (means - mean) ** 2)[liars:-liars].mean()
    else:
        # The widest claim wins: a liar can then shrink this feature, but not make it explode.
        mean = np.median(means)
        variance = (variances + (means - mean) ** 2).max()
    return float(np.clip(mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)), float(np.sqrt(variance))


def union_under_quota(
    held: Mapping[str, Sequence[Item]], trusted: Collection[Item], liars: int, least_quota: int
) -> tuple[set[Item], dict[str, int]]:
    """Everything within quota, and how many items each site lost.

    An item is free if more sites than `liars` hold it. For the others the quota is twice what
    the (liars + 1)-th richest site brings, which is no more than some honest site does.
    """
    holders = Counter(item for items in held.values() for item in items)
    allowed = {*trusted, *(item for item, count in holders.items() if count > liars)}
    rare = {site: [item for item in items if item not in allowed] for site, items in held.items()}
    sizes = sorted(map(len, rare.values()), reverse=True)
    quota = max(least_quota, 2 * sizes[liars] if liars < len(sizes) else 0)
    for items in rare.values():
        allowed.update(items[:quota])
    return allowed, {site: len(items) - quota for site, items in rare.items() if len(items) > quota}
