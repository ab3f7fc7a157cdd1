"""The geometry of a spline's curve, with its band and its knots."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from robfed.report.axis import Axis, even_ticks
from robfed.report.record import Run
from robfed.studies.forest import RATIOS, forest_axis
from robfed.studies.methods import family
from robfed_server.studies.summary import StudySummary

WIDTH, HEIGHT = 420, 200  # in the units of the template's viewBox


class SplineCurve(NamedTuple):
    """One column's curve. It passes through no effect at `reference`."""

    column: str
    reference: float
    knots: list[float]
    across: Axis
    up: Axis
    line: str
    band: str


def spline_curves(run: Run, study: StudySummary) -> Iterator[SplineCurve]:
    """Yields the curve of each spline."""
    for column, group in groupby(study.tables.splines, lambda point: point.term):
        own, knots = list(group), study.knots[column]
        figures = ((p.value, p.estimate, p.lower, p.upper) for p in own)
        points = [[x for x in each if x is not None] for each in figures if None not in each]
        points = sorted([*points, [own[0].reference, 0, 0, 0]])
        ticks = even_ticks(knots[0], knots[-1], knots[-1] - knots[0])
        across = Axis(knots[0], knots[-1], WIDTH, {tick: f"{tick:.10g}" for tick in ticks})
        flat = forest_axis([y for _, *ys in points for y in ys], is_log=family(run) in RATIOS)
        up = Axis(flat.low, flat.high, HEIGHT, flat.labels, upward=True)
        line, lower, upper = ([f"{across(p[0])},{up(p[at])}" for p in points] for at in (1, 2, 3))
        shapes = " ".join(line), " ".join(upper + lower[::-1])
        yield SplineCurve(column, own[0].reference, knots, across, up, *shapes)
