"""Scores, with their standard errors and 95% intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

from robfed_common.arrays import Vector

Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A value with its standard error."""

    value: float
    std_error: float

    @classmethod
    def of_mean(cls, values: Vector) -> Self:
        return cls(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values)))


@dataclass(frozen=True)
class Score:
    """A named score. Its value and its interval lie between `low` and `high`."""

    name: str
    low: float = -math.inf
    high: float = math.inf

    def is_possible(self, estimate: Estimate) -> bool:
        return self.low <= estimate.value <= self.high and estimate.std_error >= 0

    def interval(self, estimate: Estimate, rows: int) -> tuple[float, float] | None:
        """Returns Wald's 95% interval, or None if the error is 0 or the value is at a bound.

        It is computed on an unbounded scale: logit for a score with two bounds, and log for one.
        """
        value, margin = estimate.value, Z * estimate.std_error
        below, above = value - self.low, self.high - value
        if not (margin and below and above):
            return None  # a perfect score on a few rows is not a certain one
        if math.isinf(below) and math.isinf(above):
            return value - margin, value + margin
        factor = math.exp(min(margin / below + margin / above, 100))
        if math.isinf(above):
            return self.low + below / factor, self.low + below * factor
        if math.isinf(below):
            return self.high - above * factor, self.high - above / factor
        span = self.high - self.low
        return (
            self.low + span * below / (below + above * factor),
            self.low + span * below / (below + above / factor),
        )


@dataclass(frozen=True)
class Proportion(Score):
    """A score that is a share of the rows."""

    low: float = 0.0
    high: float = 1.0

    def interval(self, estimate: Estimate, rows: int) -> tuple[float, float]:
        """Returns Wilson's 95% interval."""
        share, added = estimate.value, Z**2 / rows
        centre = share + added / 2
        margin = math.sqrt(added * share * (1 - share) + added**2 / 4)
        return max((centre - margin) / (1 + added), 0.0), min((centre + margin) / (1 + added), 1.0)


INTERCEPT, SLOPE = Score("calibration_intercept"), Score("calibration_slope")
