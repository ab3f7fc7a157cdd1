"""A site's share of the Kaplan–Meier curves and of the log-rank test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.schema import NumberColumn

STEPS = 100

# Times are tied if they agree to so many digits, as when one age is subtracted from another.
TIME_DIGITS = 10
_ZERO_TIME = 1e-12
# Every such time is a whole multiple of this unit.
TIME_UNIT = 2.0**-100


def without_round_off(times: Vector) -> Vector:
    """Returns the times, rounded so that those which differ only by round-off are equal."""
    sizes = np.abs(times)
    scales = 10.0 ** (TIME_DIGITS - 1 - np.floor(np.log10(sizes.clip(_ZERO_TIME)))).clip(0)
    return np.where(sizes < _ZERO_TIME, 0.0, np.round(times * scales) / scales)


def default_times(time: NumberColumn) -> Vector:
    """Returns at most 100 round steps, up to about four deviations past the mean time."""
    end = abs(time.mean) + 4 * time.deviation
    power = 10.0 ** math.floor(math.log10(end / STEPS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * STEPS >= end)
    return np.array([float(f"{step * at:.6g}") for at in range(math.ceil(end / step) + 1)])


@dataclass(frozen=True)
class FollowUp:
    """A site's rows that have a time, in its order. Those in no curve are a last group."""

    times: Vector
    is_event: Any
    groups: Indices
    persons: Indices | None

    def event_sums(self, group: int, starts: Sequence[float], ends: Sequence[float]) -> list[int]:
        """Returns the sums of 1, t and t² over a group's events in each interval, in units."""
        times = self.times[self.is_event & (self.groups == group)]
        times, counts = np.unique(times, return_counts=True)
        units = list(zip(map(int, (times / TIME_UNIT).tolist()), counts.tolist(), strict=True))
        sums = [[0, *accumulate(n * unit**power for unit, n in units)] for power in range(3)]
        bounds = zip(*(times.searchsorted(each).tolist() for each in (starts, ends)), strict=True)
        return [each[end] - each[start] for start, end in bounds for each in sums]

    def exits(self, group: int, starts: Sequence[float], ends: Sequence[float]) -> list[int]:
        """Returns a group's numbers of censored rows and of events in each interval."""
        kinds = (self.times[(self.is_event == kind) & (self.groups == group)] for kind in (0, 1))
        counts = [times.searchsorted(ends) - times.searchsorted(starts) for times in kinds]
        return list(np.column_stack(counts).ravel().tolist())

    def log_rank(self, count: int) -> tuple[Vector, Matrix]:
        """Returns each group's observed less expected events, and their covariance."""
        is_event = self.is_event & (self.groups < count)
        moments, events = np.unique(self.times[is_event], return_counts=True)
        own = (self.times[self.groups == group] for group in range(count))
        at_risk = np.array([len(each) - each.searchsorted(moments) for each in own], float)
        everyone = at_risk.sum(axis=0)
        shares, spread = at_risk / everyone, events * (everyone - events) / (everyone - 1).clip(1)
        excess = np.bincount(self.groups[is_event], minlength=count) - shares @ events
        return excess, np.diag(shares @ spread) - shares * spread @ shares.T
