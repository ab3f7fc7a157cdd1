"""Scores, with their standard errors and 95% intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

from robfed_common.arrays import Vector

Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    std_error: float

    @classmethod
    def of_mean(cls, values: Vector) -> Self:
        return cls(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(len(values)))


@dataclass(frozen=True)
class Score:
    """It lies between `low` and `high`, and so does its interval."""

    name: str
    low: float = -math.inf
    high: float = math.inf

    def is_possible(self, estimate: Estimate) -> bool:
        return self.low <= estimate.value <= self.high and estimate.std_error >= 0

    def interval(self, estimate: Estimate, rows: int) -> tuple[float, float] | None:
        """Wald's, on the scale that has no bounds: logit for two, and log for one."""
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
    low: float = 0.0
    high: float = 1.0

    def interval(self, estimate: Estimate, rows: int) -> tuple[float, float]:
        """Wilson's."""
        share, added = estimate.value, Z**2 / rows
        centre = share + added / 2
        margin = math.sqrt(added * share * (1 - share) + added**2 / 4)
        return max((centre - margin) / (1 + added), 0.0), min((centre + margin) / (1 + added), 1.0)


INTERCEPT, SLOPE = Score("calibration_intercept"), Score("calibration_slope")
