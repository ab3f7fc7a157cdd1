"""The geometry of a report's drawings. The template turns it into inline SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robfed.report.axis import Axis, Mark, even_ticks, short_labels
from robfed_common.arrays import Vector

# The plotting area, in the units of the template's viewBox.
WIDTH, HEIGHT = 290, 170
STRIP_WIDTH, STRIP_HEIGHT = 200, 24

MAX_POINTS = 300
STRIP_POINTS = 100

Curve = Sequence[tuple[int, float]]


class Polyline(NamedTuple):
    """One curve of a chart. `key` is the place of its run or baseline, which sets its colour."""

    key: int
    points: str
    end: tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """The geometry of one metric's chart."""

    metric: str
    lines: list[Polyline]
    levels: dict[int, float]
    across: list[Mark]
    up: list[Mark]


def chart(metric: str, curves: Mapping[int, Curve], levels: Mapping[int, float]) -> Chart:
    """Lays out the chart of one metric.

    `levels` are horizontal lines. Measures of convergence go on a log scale, as does any
    other metric but a test score if it spans over two powers of ten.
    """
    series = {key: np.array(curve, float).T for key, curve in curves.items()}
    values = np.concatenate([*(each[1] for each in series.values()), list(levels.values())])
    has_units = metric in ("rmse", "mae")
    is_score = has_units or metric in ("accuracy", "f1", "auc", "r2")
    is_wide = metric in ("grad_norm_sq", "violation") or 0 < 100 * values.min() < values.max()
    is_linear = is_score or not is_wide
    unit = max(-values.min(), 1) if is_score and not has_units else np.abs(values).max() or 1
    if is_linear:
        labels = short_labels(even_ticks(values.min(), values.max(), unit))
    else:
        labels = {exponent: f"1e{exponent:.0f}" for exponent in _powers(values)}
    up = Axis.between_ticks(labels, HEIGHT, upward=True)
    last = float(max(max(each[0].max() for each in series.values()), 1))
    stops = {tick: f"{tick:,.0f}" for tick in even_ticks(0, last) if tick.is_integer()}
    across = Axis(0, last, WIDTH, stops)

    def height(value: float) -> float:
        if is_linear:
            return up(value)
        return up(math.log10(value) if value > 0 else -math.inf)

    lines = []
    for key, (rounds, scores) in series.items():
        kept = _outline(scores)
        xs, ys = list(map(across, rounds[kept])), list(map(height, scores[kept]))
        lines.append(Polyline(key, _points(xs, ys), (xs[-1], ys[-1])))
    heights = {key: height(level) for key, level in levels.items()}
    return Chart(metric, lines, heights, across.marks, up.marks)


def strip(shares: Vector, ceiling: float) -> str:
    """Returns the outline of the area under a client's share, with a step per stretch of rounds."""
    means = np.array([part.mean() for part in _stretches(shares, STRIP_POINTS)])
    ys = STRIP_HEIGHT * (1 - np.clip(means / ceiling, 0, 1))
    xs = np.linspace(0, STRIP_WIDTH, len(ys) + 1).repeat(2)
    return _points(xs, [STRIP_HEIGHT, *ys.repeat(2), STRIP_HEIGHT])


def _stretches(values: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(values, min(len(values), most))


def _outline(values: Vector) -> list[int]:
    """Returns the indices of the points to draw: the ends, and each stretch's extremes.

    Keeping the extremes means that no spike is thinned away.
    """
    kept = {0, len(values) - 1}
    for places in _stretches(np.arange(len(values)), MAX_POINTS // 2):
        kept |= {places[values[places].argmin()], places[values[places].argmax()]}
    return sorted(kept)


def _points(xs: Iterable[float], ys: Iterable[float]) -> str:
    return " ".join(f"{x:.4g},{y:.4g}" for x, y in zip(xs, ys, strict=True))


def _powers(values: Vector) -> list[float]:
    """Returns evenly spaced exponents of ten that span every positive value."""
    exponents = np.log10(values[values > 0] if (values > 0).any() else np.ones(1))
    low = math.floor(exponents.min())
    span = max(math.ceil(exponents.max()) - low, 1)
    step = math.ceil(span / 5)
    return [float(low + step * count) for count in range(math.ceil(span / step) + 1)]
