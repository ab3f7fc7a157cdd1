"""Finds quantiles of the pooled rows, one decimal digit in each exchange."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from robfed_common.studies.quantiles import Comparison, Probes
from robfed_server.studies.sites import Sites

Ask: TypeAlias = Callable[[tuple[Probes, ...]], Comparison]

MAX_DIGITS, SEARCHES_AT_ONCE = 30, 20_000


class Search(NamedTuple):
    """A quantile that is above `low` and at most `high`. `Probes` explains the first fields.

    The search ends once that interval is a `precision` of both the value and the `deviation`.
    """

    source: int
    share: int
    is_upper: bool
    low: float
    high: float
    deviation: float
    precision: float

    def values(self) -> tuple[float, ...]:
        """Returns about ten round values inside the interval, and then the float next to `high`.

        With that last one, a quantile that is a short decimal is found exactly, and soon.
        """
        if not self.high - self.low > self.precision * min(self.deviation, abs(self.high)):
            return ()
        step = Fraction(10) ** math.ceil(math.log10(self.high - self.low) - 1.02)
        first, last = (Fraction(end) // step for end in (self.low, self.high))
        top, bottom = step.as_integer_ratio()
        values = {top * place / bottom for place in range(first, last + 1)}
        values.add(math.nextafter(self.high, -math.inf))
        return tuple(sorted(value for value in values if self.low < value < self.high))

    def narrowed(self, values: Sequence[float], signs: Sequence[int]) -> "Search":
        """Returns the search after those values' verdicts. With none, it has failed."""
        if not all(signs):
            return self._replace(high=math.nan)
        passed = next((at for at, sign in enumerate(signs) if sign > 0), len(values))
        low = values[passed - 1] if passed else self.low
        return self._replace(
            low=low, high=values[passed] if passed < len(values) - 1 else self.high
        )


def find_quantiles(
    sites: Sites, ask: Ask, searches: Sequence[Search], *, by_vote: bool = False
) -> list[float]:
    """Returns each quantile, or NaN if the sites have too few rows for it.

    `by_vote`, it is a median of the sites' own quantiles, which liars cannot take out of range.
    """
    searches = list(searches)
    for _ in range(MAX_DIGITS):
        waiting = [(at, values) for at, each in enumerate(searches) if (values := each.values())]
        if not waiting:
            break
        for start in range(0, len(waiting), SEARCHES_AT_ONCE):
            some = waiting[start : start + SEARCHES_AT_ONCE]
            request = ask(tuple(Probes(*searches[at][:3], values) for at, values in some))
            verdicts = _votes(sites, request) if by_vote else request.signs(sites.total(request))
            for (at, values), signs in zip(some, verdicts, strict=True):
                searches[at] = searches[at].narrowed(values, signs)
    return [each.high for each in searches]


def _votes(sites: Sites, request: Comparison) -> Iterator[list[int]]:
    totals = sites.totals(request, [(name,) for name in sites.names]).values()
    for signs in map(np.array, zip(*map(request.signs, totals), strict=True)):
        has_quorum = np.count_nonzero(signs, axis=0) > 2 * sites.max_byzantine
        yield list(np.where(signs.sum(axis=0) >= 0, 1, -1) * has_quorum)
