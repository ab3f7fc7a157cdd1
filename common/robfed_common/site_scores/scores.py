"""Scores, with their standard errors and 95% intervals."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from robfed_common.arrays import Indices, Vector, norm

Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """A value with its standard error."""

    value: float
    std_error: float

    @classmethod
    def of_mean(cls, values: Vector, persons: Indices) -> Self:
        mean, rows = float(values.mean()), len(values)
        return cls(mean, clustered_error((values - mean) / math.sqrt(rows * (rows - 1)), persons))


def has_repeats(persons: Indices) -> bool:
    return bool(np.bincount(persons).max() > 1)


def clustered_error(influence: Vector, persons: Indices) -> float:
    """Returns the standard error of a score on which each row has this influence.

    A person's rows are not independent, so their influences add up before they are squared. With
    one row for each person, this is the norm of `influence`.
    """
    rows, count = len(persons), np.count_nonzero(np.bincount(persons))
    sums = np.bincount(persons, influence).astype(float)
    return norm(sums) * math.sqrt((1 - 1 / rows) / (1 - 1 / count))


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
        """Returns Wilson's 95% interval, for as many independent rows as the error shows."""
        share, error = estimate
        worth = 1 + share * (1 - share) / variance if (variance := error * error) else rows
        added = Z**2 / min(rows, worth)
        centre = share + added / 2
        margin = math.sqrt(added * share * (1 - share) + added**2 / 4)
        return max((centre - margin) / (1 + added), 0.0), min((centre + margin) / (1 + added), 1.0)


INTERCEPT, SLOPE = Score("calibration_intercept"), Score("calibration_slope")
