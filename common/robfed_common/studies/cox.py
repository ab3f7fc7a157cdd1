"""Cox's partial likelihood in one stratum, with Efron's ties, in time linear in the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.studies.likelihood import Likelihood, meat

# Events whose largest log-risks at risk lie within this of each other are summed on one scale.
TIER = 40.0
MAX_TIERS = 100


def cox_likelihood(
    design: Matrix, times: Vector, is_event: Any, clusters: Indices | None, coefficients: Vector
) -> Likelihood:
    """Sums one stratum, whose `times` must rise."""
    zero = np.zeros(design.shape[1])
    total, information, scores = 0.0, np.diag(zero), np.zeros_like(design)
    for count, tier in enumerate(tiers(design, times, is_event, coefficients)):
        if count == MAX_TIERS:  # so many come only from a step that has overshot
            total = np.nan
            break
        total, information = total + tier.log_likelihood(), information + tier.information()
        scores[tier.first :] += tier.score_residuals()
    return Likelihood(total, scores.sum(axis=0), information, meat(scores, clusters), zero)


def tiers(design: Matrix, times: Vector, is_event: Any, coefficients: Vector) -> Iterator["Tier"]:
    """Yields the events in tiers, each relative to the row of highest risk that is still at risk.

    One extreme value can make a row's risk e^300 times the others'.
    """
    log_risks = design @ coefficients if len(coefficients) else np.zeros(len(times))
    events = np.flatnonzero(is_event)
    firsts = times.searchsorted(times[events])
    peaks = np.maximum.accumulate(log_risks[::-1])[::-1][firsts]
    places = (peaks[:1] - peaks) // TIER
    for place in np.unique(places):
        first = firsts[(places == place).argmax()]
        is_own = np.zeros(len(times), bool)
        is_own[events[places == place]] = True
        centred = design[first:] - design[first + log_risks[first:].argmax()]
        own_risks = centred @ coefficients if len(coefficients) else log_risks[first:]
        yield Tier(first, centred, own_risks, times[first:], is_own[first:])


class Tier:
    """Some of a stratum's events, with the rows from `first` on, which are at risk of them.

    For each event, `sizes` is the total risk of its risk set and `means` is that set's mean row.
    `expected` is each row's expected number of these events.
    """

    def __init__(
        self, first: int, design: Matrix, log_risks: Vector, times: Vector, is_event: Any
    ) -> None:
        self.first, self.design, self.times, self._log_risks = first, design, times, log_risks
        self.risks, self.sets = np.exp(log_risks), _RiskSets(times, is_event)
        self.sizes = self.sets.totals(self.risks)
        self.means = np.column_stack([self.mean(column) for column in design.T])
        self.expected = self.risks * self.sets.hazards(1 / self.sizes)
        self._residuals = is_event - self.expected

    def mean(self, values: Vector) -> Vector:
        """(rows,) -> (events,). The mean over each risk set, weighted by risk."""
        return np.asarray(self.sets.totals(self.risks * values) / self.sizes)

    def log_likelihood(self) -> float:
        return float(self._log_risks[self.sets.events].sum() - np.log(self.sizes).sum())

    def information(self) -> Matrix:
        scaled = np.sqrt(self.expected)[:, None] * self.design
        return np.asarray(scaled.T @ scaled - self.means.T @ self.means)

    def score_residuals(self) -> Matrix:
        """Returns each row's share of the score, as in Therneau and Grambsch (2000)."""
        sets, scores = self.sets, self._residuals[:, None] * self.design
        for column, mean in zip(scores.T, self.means.T, strict=True):
            column += self.risks * sets.hazards(mean / self.sizes)
            column[sets.events] -= sets.over_ties(mean) / sets.ties
        return np.asarray(scores)


class _RiskSets:
    """One for each event. For the k-th of d tied events, those d rows count 1 − k / d each."""

    def __init__(self, times: Vector, is_event: Any) -> None:
        self.events = np.flatnonzero(is_event)
        _, firsts, self._tie, counts = np.unique(times[self.events], True, True, True)
        self.ties = counts[self._tie]
        self._gone = (np.arange(len(self.events)) - firsts[self._tie]) / self.ties
        self._first_at_risk = times.searchsorted(times[self.events])
        self._events_seen = times[self.events].searchsorted(times, "right")

    def totals(self, values: Vector) -> Vector:
        """(rows,) -> (events,). The sum over each risk set."""
        later = values[::-1].cumsum()[::-1][self._first_at_risk]
        return np.asarray(later - self._gone * self.over_ties(values[self.events]))

    def hazards(self, values: Vector) -> Vector:
        """(events,) -> (rows,). The sum over the risk sets that hold each row."""
        sums = np.append(0, values.cumsum())[self._events_seen]
        sums[self.events] -= self.over_ties(self._gone * values)
        return sums

    def over_ties(self, values: Vector) -> Vector:
        """(events,) -> (events,). The sum over the events at the same time."""
        return np.asarray(np.bincount(self._tie, values)[self._tie])
