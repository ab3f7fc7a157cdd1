"""Pools metrics over the sites' test rows, where some sites may lie about theirs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from robfed_common.arrays import Vector
from robfed_common.data.outcomes.base import Metrics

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
    tallies: Sequence[Vector],
    rows: Sequence[float],
    pool: Callable[[Sequence[Vector]], Metrics],
    trim: Callable[[str, Sequence[SiteScore]], float | None],
    max_byzantine: int,
) -> Metrics:
    """Returns each metric of all sites but far outliers, within a range that no f sites can widen.

    That spans the sites' own values without the f highest and lowest, and the metric of those sites
    together, which `trim` gives. The latter alone would misstate the score of honest, unequal
    sites. `pool` gives the plain metrics of some tallies together.
    """
    if not max_byzantine or not tallies:
        return pool(tallies)
    own = [pool([each]) for each in tallies]

    def metric(name: str) -> float | None:
        sites = [SiteScore(scores[name], count) for scores, count in zip(own, rows, strict=True)]
        if (trimmed := trim(name, sites)) is None:
            return None
        values = (sites[place].value for place in telling(sites, max_byzantine))
        known = sorted(value for value in values if value is not None)
        vouched = [trimmed, *known[max_byzantine:-max_byzantine]]
        low, high = min(vouched), max(vouched)
        near = [
            tally
            for tally, (value, _) in zip(tallies, sites, strict=True)
            if value is None or 2 * low - high <= value <= 2 * high - low
        ]
        pooled = pool(near)[name] if near else None
        return trimmed if pooled is None else min(max(pooled, low), high)

    return {name: metric(name) for name in own[0]}
