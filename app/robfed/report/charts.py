"""The geometry of a report's drawings. The template turns it into inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robfed_common.arrays import Vector

# The plotting area, in the units of the template's viewBox.
WIDTH, HEIGHT = 290, 170
STRIP_WIDTH, STRIP_HEIGHT = 200, 24

MAX_POINTS = 300
STRIP_POINTS = 100

Curve = Sequence[tuple[int, float]]


class Mark(NamedTuple):
    """A tick on an axis: its position and its label."""

    at: float
    text: str


class Line(NamedTuple):
    """One curve of a chart. `key` is the place of its run or baseline, which sets its colour."""

    key: int
    points: str
    end: tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """The geometry of one metric's chart."""

    metric: str
    lines: list[Line]
    levels: dict[int, float]
    across: list[Mark]
    up: list[Mark]


def chart(metric: str, curves: Mapping[int, Curve], levels: Mapping[int, float]) -> Chart:
    """Lays out the chart of one metric.

    `levels` are horizontal lines. All metrics but test scores go on a log scale.
    """
    series = {key: np.array(curve, float).T for key, curve in curves.items()}
    values = np.concatenate([*(each[1] for each in series.values()), list(levels.values())])
    has_units = metric in ("rmse", "mae")
    is_score = has_units or metric in ("accuracy", "f1", "auc", "r2")
    unit = (values.max() or 1) if has_units else max(-values.min(), 1)
    ticks = even_ticks(values.min(), values.max(), unit) if is_score else _powers(values)
    last = max(max(each[0].max() for each in series.values()), 1)

    def height(value: Vector | float) -> Vector:
        scaled = value if is_score else np.log10(np.maximum(value, 10.0 ** ticks[0]))
        return np.round(HEIGHT * (ticks[-1] - scaled) / (ticks[-1] - ticks[0]), 1)

    lines = []
    for key, (rounds, scores) in series.items():
        kept = _outline(scores)
        xs, ys = np.round(WIDTH * rounds[kept] / last, 1), height(scores[kept])
        lines.append(Line(key, _points(xs, ys), (float(xs[-1]), float(ys[-1]))))
    rungs = np.linspace(HEIGHT, 0, len(ticks)).round(1).tolist()
    stops = [tick for tick in even_ticks(0, last) if tick <= last and tick.is_integer()]
    return Chart(
        metric,
        lines,
        {key: float(height(level)) for key, level in levels.items()},
        [Mark(round(WIDTH * stop / last, 1), f"{stop:,.0f}") for stop in stops],
        [
            Mark(at, tick_text(tick) if is_score else f"1e{tick:.0f}")
            for at, tick in zip(rungs, ticks, strict=True)
        ],
    )


def strip(shares: Vector, ceiling: float) -> str:
    """Returns the outline of the area under a client's share, with a step per stretch of rounds."""
    means = np.array([part.mean() for part in _stretches(shares, STRIP_POINTS)])
    ys = STRIP_HEIGHT * (1 - np.clip(means / ceiling, 0, 1))
    xs = np.linspace(0, STRIP_WIDTH, len(ys) + 1).repeat(2)
    return _points(xs, np.array([STRIP_HEIGHT, *ys.repeat(2), STRIP_HEIGHT]))


def tick_text(tick: float) -> str:
    """Formats a tick's label to fit the margin, which has room for about five digits."""
    for unit, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if 10 * unit <= tick < 10_000 * unit:
            return f"{tick / unit:g}{suffix}"
    return f"{tick:g}"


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


def _points(xs: Vector, ys: Vector) -> str:
    return " ".join(f"{x:.4g},{y:.4g}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))


def even_ticks(low: float, high: float, unit: float = 1) -> list[float]:
    """Returns up to about six evenly spaced round numbers that span `low` to `high`."""
    rough = max(high - low, 0.004 * unit) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    if first == last:
        first, last = (first - 1, last) if first else (first, last + 1)
    return [float(f"{step * count:.12g}") for count in range(first, last + 1)]


def _powers(values: Vector) -> list[float]:
    """Returns evenly spaced exponents of ten that span every positive value."""
    exponents = np.log10(values[values > 0] if (values > 0).any() else np.ones(1))
    low = math.floor(exponents.min())
    span = max(math.ceil(exponents.max()) - low, 1)
    step = math.ceil(span / 5)
    return [float(low + step * count) for count in range(math.ceil(span / step) + 1)]
