"""The geometry of Kaplan–Meier curves, with their bands and numbers at risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from robfed.report.axis import Axis, Mark, even_ticks
from robfed_server.studies.summary import SurvivalStep

WIDTH, HEIGHT = 640, 260  # in the units of the template's viewBox


class SurvivalCurve(NamedTuple):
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

    curves: list[SurvivalCurve]
    across: list[Mark]
    up: list[Mark]
    width, height = WIDTH, HEIGHT

    @classmethod
    def of(cls, table: Sequence[SurvivalStep]) -> Self:
        end = max((step.time for step in table), default=0) or 1
        stride = even_ticks(0, end / 2, end)[1]  # for four to ten marks
        times = [min(stride * count, end) for count in range(int(end / stride + 1e-9) + 1)]
        # Where few have the event, the whole range would leave the curves on top of each other.
        lowest = min((_share(step, step.lower) for step in table), default=0)
        shares = even_ticks(0 if lowest < 0.6 else min(lowest, 0.95), 1)
        groups = (list(steps) for _, steps in groupby(table, lambda step: step.group))
        across = Axis(0, end, WIDTH, {time: f"{time:g}" for time in times})
        up = Axis.between_ticks({each: f"{each:.0%}" for each in shares}, HEIGHT, upward=True)
        return cls([_curve(steps, across, up) for steps in groups], across.marks, up.marks)


def _curve(steps: list[SurvivalStep], across: Axis, up: Axis) -> SurvivalCurve:
    def staircase(shares: list[float]) -> list[str]:
        heights = pairwise(map(up, (1, *shares)))
        corners = (
            f"{across(step.time)},{height}"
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
    return SurvivalCurve(
        steps[0].group,
        steps[0].at_risk,
        sum(step.events for step in steps),
        next((step.time for step in steps if _share(step, step.survival) <= 0.5), None),
        " ".join(line),
        " ".join(upper + lower[::-1]),
        [(across(time), at_risk(time)) for time in across.labels if time < across.high],
    )


def _share(step: SurvivalStep, value: float | None) -> float:
    """Returns `value` within [0, 1], or the step's survival if it is None.

    A curve that stands at 0 or 1 has no band, so the band's ends are None there.
    """
    return min(max((step.survival or 0) if value is None else value, 0), 1)
