"""The geometry of Kaplan–Meier curves, with their bands and numbers at risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from robfed.report.axis import Axis, Mark, even_ticks
from robfed_server.studies.summary import SurvivalStep

WIDTH, HEIGHT = 640, 260  # in the units of the template's viewBox
MAX_MARKS, STRIDES = 11, (1, 2, 5, 10, 20, 50, 100, 200, 500)


class SurvivalCurve(NamedTuple):
    """One group's Kaplan–Meier curve.

    `at_risk` has a count for each mark on the time axis.
    """

    group: str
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
        # Marks are at times in the table, since only there are the numbers at risk known.
        times = sorted({step.time for step in table})
        end = max(times, default=0) or 1
        times = times[:: next(each for each in STRIDES if len(times) <= MAX_MARKS * each)]
        # Where few have the event, the whole range would leave the curves on top of each other.
        lowest = min((_share(s, s.lower) for s in table if s.survival is not None), default=0)
        shares = even_ticks(0 if lowest < 0.6 else min(lowest, 0.95), 1)
        groups = (list(steps) for _, steps in groupby(table, lambda step: step.group))
        across = Axis(0, end, WIDTH, {time: f"{time:g}" for time in times})
        up = Axis.between_ticks({each: f"{each:.0%}" for each in shares}, HEIGHT, upward=True)
        return cls([_curve(steps, across, up) for steps in groups], across.marks, up.marks)


def _curve(rows: list[SurvivalStep], across: Axis, up: Axis) -> SurvivalCurve:
    steps = [step for step in rows if step.survival is not None]

    def staircase(shares: list[float]) -> list[str]:
        heights = pairwise(map(up, (1, *shares)))
        corners = (
            f"{across(step.time)},{height}"
            for step, pair in zip(steps, heights, strict=True)
            for height in pair
        )
        return ["0,0", *corners]

    at_risk = {step.time: step.at_risk for step in rows}
    line = staircase([_share(step, step.survival) for step in steps])
    upper = staircase([_share(step, step.upper) for step in steps])
    lower = staircase([_share(step, step.lower) for step in steps])
    return SurvivalCurve(
        rows[0].group,
        " ".join(line),
        " ".join(upper + lower[::-1]),
        [(across(time), at_risk.get(time, 0)) for time in across.labels],
    )


def _share(step: SurvivalStep, value: float | None) -> float:
    """Returns `value` within [0, 1], or the step's survival if it is None."""
    return min(max((step.survival or 0) if value is None else value, 0), 1)
