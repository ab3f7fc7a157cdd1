"""The geometry of Kaplan–Meier curves, with their bands and numbers at risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from robfed.report.charts import Mark, even_ticks
from robfed.report.study import SurvivalStep

WIDTH, HEIGHT = 640, 260  # in the units of the template's viewBox


class Curve(NamedTuple):
    """One group's Kaplan–Meier curve.

    `at_risk` has a count for each mark on the time axis before the last time of any group.
    """

    group: str
    rows: int
    events: int
    median: float | None
    line: str
    band: str
    at_risk: list[tuple[float, int]]


@dataclass(frozen=True)
class Survival:
    """The geometry of a plot of Kaplan–Meier curves."""

    curves: list[Curve]
    across: list[Mark]
    up: list[Mark]
    width, height = WIDTH, HEIGHT

    @classmethod
    def of(cls, table: Sequence[SurvivalStep]) -> Self:
        end = max((step.time for step in table), default=0) or 1
        stride = even_ticks(0, end / 2, end)[1]  # for four to ten marks
        times = [stride * count for count in range(int(end / stride + 1e-9) + 1)]
        # Where few have the event, the whole range would leave the curves on top of each other.
        lowest = min((_share(step, step.lower) for step in table), default=0)
        shares = even_ticks(0 if lowest < 0.6 else min(lowest, 0.95), 1)
        groups = (list(steps) for _, steps in groupby(table, lambda step: step.group))
        return cls(
            [_curve(steps, times, end, shares[0]) for steps in groups],
            [Mark(_across(time, end), f"{time:g}") for time in times],
            [Mark(_up(each, shares[0]), f"{each:.0%}") for each in shares],
        )


def _curve(steps: list[SurvivalStep], times: list[float], end: float, floor: float) -> Curve:
    def staircase(shares: list[float]) -> list[str]:
        heights = pairwise(_up(each, floor) for each in (1, *shares))
        corners = (
            f"{_across(step.time, end)},{height}"
            for step, pair in zip(steps, heights, strict=True)
            for height in pair
        )
        return ["0,0", *corners]

    def at_risk(time: float) -> int:
        # Times are rounded up, so a step's count is of those followed beyond the step before.
        return next((step.at_risk for step in steps if step.time > time or not time), 0)

    line = staircase([_share(step, step.survival) for step in steps])
    upper = staircase([_share(step, step.upper) for step in steps])
    lower = staircase([_share(step, step.lower) for step in steps])
    return Curve(
        steps[0].group,
        steps[0].at_risk,
        sum(step.events for step in steps),
        next((step.time for step in steps if _share(step, step.survival) <= 0.5), None),
        " ".join(line),
        " ".join(upper + lower[::-1]),
        [(_across(time, end), at_risk(time)) for time in times if time < end],
    )


def _share(step: SurvivalStep, value: float | None) -> float:
    """Returns `value` within [0, 1], or the step's survival if it is None.

    A curve that stands at 0 or 1 has no band, so the band's ends are None there.
    """
    return min(max((step.survival or 0) if value is None else value, 0), 1)


def _across(time: float, end: float) -> float:
    return round(WIDTH * (time / end), 1)


def _up(share: float, floor: float) -> float:
    return round(HEIGHT * (1 - share) / (1 - floor), 1)
