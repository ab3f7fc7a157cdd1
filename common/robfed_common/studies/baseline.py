"""Breslow's baseline hazard of the pooled rows, of which the coordinator reads only a few points.

The hazard rises by d / S at each time: the events over the total risk of those at risk. Two
neighbouring S would give one person's risk score, and so their covariates. So a party sends
r · (d + a · S) and r · S, with secret random r and a. Their ratio is d / S + a, and the a add up to
0 between two points that are read.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.pooled import Seat
from robfed_common.protocol.prime_field import signed
from robfed_common.studies.quantiles import spread_factor

MAX_READINGS = 50

# The binary places of a total risk and of a ratio, and the bits of `a` before its point.
_RISK_BITS, _RATIO_BITS, _OFFSET_BITS = 100, 128, 20
_FACTOR_BITS = 20, 130
# Beside a typical row, one with a risk beyond these counts for all or for nothing anyway.
_LOG_RISKS = -30, 60
# Added to every total risk, so that none is 0.
_FLOOR = 1 << _RISK_BITS - 44
# A hazard outside this range is only noise, or is of rows whose risks have been clipped.
_HAZARDS = 1e-8, 1e6


def hazard_terms(
    times: Vector, is_event: Any, log_risks: Vector, starts: Vector, ends: Sequence[int], site: Seat
) -> Iterator[int]:
    """Yields a site's two numbers for the interval from each of `starts`. `times` must rise.

    The hazard is read after as many intervals as each of `ends` says.
    """
    risks = np.append(np.exp(log_risks.clip(*_LOG_RISKS))[::-1].cumsum()[::-1], 0)
    events = np.diff(times[is_event].searchsorted(starts)).tolist()
    totals = np.ldexp(risks[times.searchsorted(starts[:-1])], _RISK_BITS).tolist()
    blinds, read, before = iter(site.blinds(site.request, 4 * len(events))), set(ends), 0
    for place, (count, total) in enumerate(zip(events, totals, strict=True), 1):
        offset = next(blinds) % (1 << _RATIO_BITS + _OFFSET_BITS) * (place not in read)
        factor, risk = (
            spread_factor(next(blinds), *_FACTOR_BITS),
            int(total) + _FLOOR * site.is_first,
        )
        for term in (count << _RISK_BITS + _RATIO_BITS) + (offset - before) * risk, risk:
            yield factor * term + site.is_first * (next(blinds) % factor)  # or r could be factored
        before = offset


def cumulative_hazards(total: Sequence[int], ends: Sequence[int]) -> Vector:
    """Returns the hazard at each of `ends`, from a party's total, or NaN where it is 0."""
    pairs = zip(total[::2], total[1::2], strict=True)
    sums = [0, *accumulate(signed(above) // max(below, 1) for above, below in pairs)]
    hazards = np.array([sums[end] / 2**_RATIO_BITS for end in ends])
    return np.where(hazards.clip(*_HAZARDS) == hazards, hazards, np.nan)
