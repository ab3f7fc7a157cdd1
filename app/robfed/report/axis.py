"""The axis of every chart in a report."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self


class Mark(NamedTuple):
    """A tick on an axis: its position and its label."""

    at: float
    text: str


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto `length` units of an SVG viewBox.

    `labels` gives the text of each tick. SVG counts downwards, so an `upward` axis has `high` at 0.
    For a log scale, give it logarithms.
    """

    low: float
    high: float
    length: float
    labels: Mapping[float, str]
    upward: bool = False

    @classmethod
    def between_ticks(
        cls, labels: Mapping[float, str], length: float, *, upward: bool = False
    ) -> Self:
        """Returns the axis that runs from its first tick to its last."""
        return cls(min(labels), max(labels), length, labels, upward)

    def __call__(self, value: float) -> float:
        """Returns a value's position. A value beyond an end is drawn at that end."""
        inside = min(max(float(value), self.low), self.high)
        distance = self.high - inside if self.upward else inside - self.low
        return round(self.length * (distance / ((self.high - self.low) or 1)), 1)

    @property
    def marks(self) -> list[Mark]:
        """Returns the ticks that lie on the axis."""
        ticks = self.labels.items()
        return [Mark(self(tick), text) for tick, text in ticks if self.low <= tick <= self.high]


def short_labels(ticks: Iterable[float]) -> dict[float, str]:
    """Labels ticks to fit a chart's margin, which has room for about five digits."""
    return {tick: _short(tick) for tick in ticks}


def even_ticks(low: float, high: float, unit: float = 1) -> list[float]:
    """Returns up to about six evenly spaced round numbers that span `low` to `high`."""
    rough = max(high - low, 0.004 * unit) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    if first == last:
        first, last = (first - 1, last) if first else (first, last + 1)
    return [float(f"{step * count:.12g}") for count in range(first, last + 1)]


def _short(tick: float) -> str:
    for unit, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if 10 * unit <= tick < 10_000 * unit:
            return f"{tick / unit:g}{suffix}"
    return f"{tick:g}"
