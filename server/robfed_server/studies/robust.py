"""Intervals that stay valid whatever f sites send, by inverting two tests.

A value is rejected only if every choice of n − f sites rejects it. One of those choices is all
honest, so the truth is rejected no more often than the honest sites alone would reject it. The
first test is Huber's, whose bounded scores keep the interval short. The second asks that each
site's own interval hold the value (Marzullo, 1984), which keeps it finite among few sites.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector

ALPHA = 0.05
HUBER_SHARE = 0.95  # of α; Marzullo's test has the rest
HUBER_LIMIT = 2.0
# The variance of a standard normal that is clipped at that limit.
_TAIL, _DENSITY = ndtr(-HUBER_LIMIT), np.exp(-(HUBER_LIMIT**2) / 2) / np.sqrt(2 * np.pi)
HUBER_VARIANCE = 1 - 2 * (1 - HUBER_LIMIT**2) * _TAIL - 2 * HUBER_LIMIT * _DENSITY
# The chance that alike sites are said to differ.
FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class SiteEstimates:
    """The sites' own estimates and standard errors, both of shape (sites, terms).

    The standard error is infinite where a site cannot estimate a term.
    """

    estimates: Matrix
    errors: Matrix
    max_byzantine: int

    @cached_property
    def location(self) -> Vector:
        """Returns Huber's M-estimate of each term, or NaN if at most f sites can estimate it."""
        return self._root(lambda value: self._scores(value).sum(axis=0))

    @cached_property
    def do_differ(self) -> Vector:
        """Returns, for each term, whether the sites share no common value.

        That is so when more than f sites are at odds with the rest.
        """
        squares = np.sort(self._z(self.location) ** 2, axis=0)[: self._honest].sum(axis=0)
        lower, upper = self._own_limits((1 - HUBER_SHARE) * ALPHA / self._honest)
        return np.asarray((squares > chdtri(self._honest, FALSE_ALARM)) | (lower > upper))

    @property
    def has_majority(self) -> Vector:
        """Returns, for each term, whether most sites that can estimate it are surely honest."""
        return np.asarray(np.isfinite(self.errors).sum(axis=0) > 2 * self.max_byzantine)

    @property
    def least_change(self) -> Vector:
        """Returns the most extreme value that f + 1 sites reach. At least one of them is honest."""
        up, down = (honest_bound(side * self.estimates, self.max_byzantine) for side in (1, -1))
        return np.asarray(up.clip(0) - down.clip(0))

    @property
    def distance(self) -> Vector:
        """Returns how many of their standard errors all but f sites lie to one side of 0.

        It is 0 for a term that has no honest majority.
        """
        z = np.where(np.isinf(self.errors), np.nan, self._z(np.zeros(1)))  # NaN sorts last
        sides = (np.sort(side * z, axis=0)[self.max_byzantine] for side in (1, -1))
        return np.where(self.has_majority, np.maximum(*sides).clip(0), 0)

    def interval(self) -> tuple[Vector, Vector]:
        """Returns the lower and upper ends of each term's 95% interval.

        Where sites differ, it spans their own 95% intervals instead, less f on each side.
        """
        limit = -ndtri(HUBER_SHARE * ALPHA / 2)
        lower = self._root(lambda value: self._statistics(value)[0] - limit)
        upper = self._root(lambda value: self._statistics(value)[1] + limit)
        margins = -ndtri(ALPHA / 2) * self.errors
        ends = (np.where(np.isinf(margins), np.nan, self.estimates + s * margins) for s in (-1, 1))
        lowest = np.sort(next(ends), axis=0)[self.max_byzantine]  # NaN sorts last
        highest = -np.sort(-next(ends), axis=0)[self.max_byzantine]
        return np.where(self.do_differ, lowest, lower), np.where(self.do_differ, highest, upper)

    def p_values(self) -> Vector:
        """Returns each term's p-value: the least α at which the interval would leave out 0."""
        zero = np.zeros(self.estimates.shape[1])
        (least, most), z = self._statistics(zero), self._z(zero)
        huber = 2 * ndtr(-np.maximum(least, -most))
        beyond = np.maximum(*(honest_bound(side * z, self.max_byzantine) for side in (-1, 1)))
        marzullo = 2 * self._honest * ndtr(-beyond)
        found = np.minimum(huber / HUBER_SHARE, marzullo / (1 - HUBER_SHARE)).clip(max=1)
        return np.where(self.do_differ | np.isnan(self.location), np.nan, found)

    @property
    def _honest(self) -> int:
        return len(self.estimates) - self.max_byzantine

    @cached_property
    def _weights(self) -> Matrix:
        """Returns each site's weight: the inverse of its standard error, capped.

        A liar may claim any precision, so the cap is one that f + 1 honest sites reach.

        Where fewer can estimate the term, it is one that some honest site reaches.
        """
        weights, f = 1 / self.errors, self.max_byzantine
        low, high = honest_bound(weights, 2 * f), honest_bound(weights, f)
        return np.asarray(np.minimum(weights, np.where(low > 0, low, high)))

    def _z(self, value: Vector) -> Matrix:
        return np.asarray((self.estimates - value) / self.errors)

    def _scores(self, value: Vector) -> Matrix:
        return np.asarray(self._weights * self._z(value).clip(-HUBER_LIMIT, HUBER_LIMIT))

    def _statistics(self, value: Vector) -> tuple[Vector, Vector]:
        """Returns the least and the greatest standardised score that any n − f sites can have."""
        scores, f = np.sort(self._scores(value), axis=0), self.max_byzantine
        spread = np.sqrt(HUBER_VARIANCE * np.sort(self._weights**2, axis=0)[f:].sum(axis=0))
        return scores[: self._honest].sum(axis=0) / spread, scores[f:].sum(axis=0) / spread

    def _own_limits(self, alpha: float) -> tuple[Vector, Vector]:
        """Returns Marzullo's limits at level `alpha`.

        For a value between them, at most f sites' own intervals lie wholly above it, and at most f
        lie wholly below it.
        """
        margins, f = -ndtri(alpha / 2) * self.errors, self.max_byzantine
        return honest_bound(self.estimates - margins, f), -honest_bound(
            -self.estimates - margins, f
        )

    def _root(self, falling: Callable[[Vector], Vector]) -> Vector:
        """Finds the root of a decreasing function by bisection, within Marzullo's limits."""
        low, high = np.sort(self._own_limits((1 - HUBER_SHARE) * ALPHA / self._honest), axis=0)
        for _ in range(60):
            middle = (low + high) / 2
            is_below = falling(middle) > 0
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.where(np.isfinite(low + high), (low + high) / 2, np.nan)
