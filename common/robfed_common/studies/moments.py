"""A mean and a variance from sites' sums, with no loss of digits however large the mean is."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.prime_field import from_fraction, to_fraction


def power_sums(values: Vector, weights: Vector | None = None) -> list[int]:
    """Returns the weighted sums of 1, x and x², in the prime field."""
    if not len(values):
        return [0, 0, 0]
    total = len(values) if weights is None else float(weights.sum())
    mean = float(values.sum() if weights is None else weights @ values) / total
    gaps = values - mean
    weighted = gaps if weights is None else weights * gaps
    # The mean is rounded, so the gaps' sum is not quite 0. That counts where values barely differ.
    figures = total, mean, float(weighted.sum()), float(gaps @ weighted)
    weight, centre, rest, squares = map(Fraction, figures)
    sums = weight, weight * centre + rest, weight * centre**2 + 2 * centre * rest + squares
    return [from_fraction(each) for each in sums]


class Moments(NamedTuple):
    """The weight of some values, and their mean and variance, which are NaN if there are none."""

    weight: float
    mean: float
    variance: float

    @classmethod
    def of(cls, sums: Sequence[int]) -> Self:
        weight, total, squares = map(to_fraction, sums)
        if weight < 0.25:  # no row weighs so little
            return cls(0.0, np.nan, np.nan)
        mean = total / weight
        return cls(float(weight), float(mean), max(float(squares / weight - mean**2), 0))
