"""Pools one metric over the sites' test rows, where some sites may lie about theirs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# The score of a site with fewer test rows says little about the range of the true ones.
FEWEST_ROWS = 30


class SiteScore(NamedTuple):
    value: float | None
    rows: float


def telling(sites: Sequence[SiteScore], max_byzantine: int) -> list[int]:
    """Returns the places of all sites but the small ones, if liars are a minority of those left."""
    large = [place for place, site in enumerate(sites) if site.rows >= FEWEST_ROWS]
    return large if 0 < 2 * max_byzantine < len(large) else list(range(len(sites)))


def believed(
    pool: Callable[[list[int]], float | None],
    sites: Sequence[SiteScore],
    trimmed: float | None,
    max_byzantine: int,
) -> float | None:
    """Returns the metric of all sites but far outliers, within a range that no f sites can widen.

    That spans the sites' own values without the f highest and lowest, and the `trimmed` metric of
    those sites together. The latter alone would misstate the score of honest, unequal sites.
    `pool` gives the metric of the sites at some places.
    """
    if trimmed is None or not max_byzantine:
        return trimmed
    values = (sites[place].value for place in telling(sites, max_byzantine))
    known = sorted(value for value in values if value is not None)
    vouched = [trimmed, *known[max_byzantine:-max_byzantine]]
    low, high = min(vouched), max(vouched)
    near = [
        place
        for place, (value, _) in enumerate(sites)
        if value is None or 2 * low - high <= value <= 2 * high - low
    ]
    pooled = pool(near) if near else None
    return trimmed if pooled is None else min(max(pooled, low), high)
