"""Combines what sites say of their columns, when up to `liars` of them may lie."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.profile import ColumnProfile

Item = TypeVar("Item", bound=Hashable)

# A sparse column's variance is believed up to this many times the (f + 1)-th largest.
SPARSE_ALLOWANCE = 100


def pooled_moments(reports: Sequence[ColumnProfile], liars: int) -> tuple[float, float]:
    """Returns a column's mean and deviation over all sites.

    They are exact with no liars. Otherwise they are within the honest sites' range, provided that
    most of the reports are honest. Liars can still shrink a column that is constant at an honest
    site, but never make one explode.
    """
    means = np.array([report.mean for report in reports])
    variances = np.array([report.deviation for report in reports]) ** 2
    if not liars:
        counts = [report.present for report in reports]
        mean = np.average(means, weights=counts)
        variance = np.average(variances + (means - mean) ** 2, weights=counts)
    elif len(reports) > 2 * liars:
        mean = np.sort(means)[liars:-liars].mean()
        spreads = variances + (means - mean) ** 2
        variance = np.sort(spreads)[liars:-liars].mean()
        if np.count_nonzero(variances == 0) > liars:
            # The column is constant at some honest site, so it may be one of rare, large values.
            # Only the largest sites would show those, and a trim would leave them unscaled.
            claimed = np.average(spreads, weights=[report.present for report in reports])
            limit = SPARSE_ALLOWANCE * honest_bound(variances, liars) or np.inf
            variance = max(variance, min(claimed, limit))
    else:
        # The widest claim wins: a liar can then shrink this feature, but not make it explode.
        mean = np.median(means)
        variance = (variances + (means - mean) ** 2).max()
    return float(np.clip(mean, -MAX_MAGNITUDE, MAX_MAGNITUDE)), float(np.sqrt(variance))


def union_under_quota(
    held: Mapping[str, Sequence[Item]],
    trusted: Collection[Item],
    liars: int,
    least_quota: int,
    most: int,
) -> tuple[set[Item], dict[str, int]]:
    """Returns the sites' items that fit one shared quota, and how many items each site lost.

    An item is free if more sites than `liars` hold it. Any other costs each of its k holders 1/k,
    and the cheapest sites are served first. Without the `liars` most expensive sites, the costs add
    up to no more than the honest sites' rare items, so liars cannot raise the quota, however many
    they are.
    """
    holders = Counter(item for items in held.values() for item in items)
    allowed = {*trusted, *(item for item, count in holders.items() if count > liars)}
    rare = {site: [item for item in items if item not in allowed] for site, items in held.items()}
    costs = {site: sum(1 / holders[item] for item in items) for site, items in rare.items()}
    order = sorted(held, key=lambda site: (costs[site], site))
    honest = round(sum(costs[site] for site in order[: max(len(order) - liars, 0)]))
    limit = min(len(allowed) + honest + max(least_quota, 2 * honest), most)
    for site in order:
        new = [item for item in rare[site] if item not in allowed]
        allowed.update(new[: max(limit - len(allowed), 0)])
    lost = {site: sum(item not in allowed for item in items) for site, items in rare.items()}
    return allowed, {site: count for site, count in lost.items() if count}
