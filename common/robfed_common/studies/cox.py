"""Cox's partial likelihood in one stratum, with Efron's ties, in time linear in the rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.studies.likelihood import Likelihood, gram, meat

# Events whose largest log-risks at risk lie within this of each other are summed on one scale.
TIER = 40.0
MAX_TIERS = 100


def cox_likelihood(
    design: Matrix,
    times: Vector,
    is_event: Any,
    clusters: Indices | None,
    coefficients: Vector,
    *,
    with_meat: bool = True,
) -> Likelihood:
    """Sums one stratum, whose `times` must rise."""
    zero = np.zeros(design.shape[1])
    total, score, information = 0.0, zero, np.diag(zero)
    scores = np.zeros_like(design if with_meat else design[:0])
    for tier in tiers(design, times, is_event, coefficients):
        total, information = total + tier.log_likelihood(), information + tier.information()
        score = score + tier.score()
        if with_meat:
            tier.add_score_residuals(scores[tier.first :])
    return Likelihood(
        total, score, information, meat(scores, clusters if with_meat else None), zero
    )


def tiers(design: Matrix, times: Vector, is_event: Any, coefficients: Vector) -> Iterator["Tier"]:
    """Yields the events in tiers, each relative to the row of highest risk that is still at risk.

    One extreme value can make a row's risk e^300 times the others'.
    """
    log_risks = design @ coefficients if len(coefficients) else np.zeros(len(times))
    events = np.flatnonzero(is_event)
    firsts = times.searchsorted(times[events])
    peaks = np.maximum.accumulate(log_risks[::-1])[::-1][firsts]
    places = (peaks[:1] - peaks) // TIER
    if (
        len(distinct := np.unique(places)) > MAX_TIERS
    ):  # only a step that has overshot gives so many
        yield Tier(0, design, np.full(len(times), np.nan), times, is_event)
        return
    for place in distinct:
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
        self.expected = self.risks * self.sets.hazards(1 / self.sizes)
        self._residuals = is_event - self.expected
        by_time = [self.sets.by_time(self.risks * column) for column in design.T]
        self._others, self._tied = np.moveaxis(np.array(by_time), 0, -1)

    @cached_property
    def means(self) -> Matrix:
        tie, left = self.sets.tie, self.sets.left[:, None]
        return np.asarray((self._others[tie] + left * self._tied[tie]) / self.sizes[:, None])

    def _means_by_time(self, weights: Vector) -> Matrix:
        """(events,) -> (event times, terms). The weighted sum of `means` at each time.

        With many ties, this takes far less work than `means` itself.
        """
        tie, shares = self.sets.tie, weights / self.sizes
        others, tied = (np.bincount(tie, each) for each in (shares, shares * self.sets.left))
        return np.asarray(others[:, None] * self._others + tied[:, None] * self._tied)

    @cached_property
    def _pulls(self) -> tuple[Matrix, Matrix]:
        """Each time's sum of mean / size: for a row that is at risk, and for a row that is tied."""
        hazards = 1 / self.sizes
        return self._means_by_time(hazards), self._means_by_time(hazards * self.sets.left)

    def mean(self, values: Vector) -> Vector:
        """(rows,) -> (events,). The mean over each risk set, weighted by risk."""
        return np.asarray(self.sets.totals(self.risks * values) / self.sizes)

    def log_likelihood(self) -> float:
        return float(self._log_risks[self.sets.events].sum() - np.log(self.sizes).sum())

    def score(self) -> Vector:
        return np.asarray(self._residuals @ self.design)

    def information(self) -> Matrix:
        squared_means = self._pulls[0].T @ self._others + self._pulls[1].T @ self._tied
        squares = gram(self.design, np.sqrt(self.expected))
        return np.asarray(squares - (squared_means + squared_means.T) / 2)

    def add_score_residuals(self, scores: Matrix) -> None:
        """Adds each row's share of the score, as in Therneau and Grambsch (2000)."""
        sets, (at_risk, tied) = self.sets, self._pulls
        usual = self._means_by_time(1 / sets.ties)
        for term, column in enumerate(scores.T):
            column += self._residuals * self.design[:, term]
            column += self.risks * sets.over_times(at_risk[:, term], tied[:, term])
            column[sets.events] -= usual[:, term][sets.tie]

    def residual_sums(self) -> Matrix:
        """Returns the sum of Schoenfeld's residuals, and their sum when each is times its time."""
        events = self.sets.events
        residuals = self.design[events] - self.means
        return np.array([residuals.sum(axis=0), self.times[events] @ residuals])

    def information_slope(self, weights: Matrix) -> Vector:
        """Returns the gradient of the trace of `weights` times the information.

        For each risk set, that is the mean of (x − m) (x − m)' weights (x − m) about its mean m.
        """
        design, means = self.design, self.means
        weighted = design @ weights
        lengths = np.vecdot(weighted, design)
        pulls = np.column_stack([self.sets.hazards(mean / self.sizes) for mean in means.T])
        by_row = self.expected * lengths - 2 * self.risks * np.vecdot(weighted, pulls)
        by_event = 2 * np.vecdot(means @ weights, means) - self.mean(lengths)
        return np.asarray(by_row @ design + by_event @ means)


class _RiskSets:
    """One for each event. For the k-th of d tied events, those d rows count 1 − k / d each."""

    def __init__(self, times: Vector, is_event: Any) -> None:
        self.events = np.flatnonzero(is_event)
        distinct, firsts, self.tie, counts = np.unique(times[self.events], True, True, True)
        self.ties = counts[self.tie]
        self.left = 1 - (np.arange(len(self.events)) - firsts[self.tie]) / self.ties
        # Rows share a cell if they have seen the same event times, and are alike in being events.
        self._cells = 2 * distinct.searchsorted(times, "right") + is_event
        self._size = 2 * (len(distinct) + 1)

    def by_time(self, values: Vector) -> tuple[Vector, Vector]:
        """(rows,) -> 2 × (event times,). The sum over the others at risk, and over the events."""
        sums: Any = np.bincount(self._cells, values, self._size)
        censored, tied = sums[2::2], sums[3::2]
        return (censored + np.append(tied[1:], 0))[::-1].cumsum()[::-1], tied

    def over_times(self, at_risk: Vector, tied: Vector) -> Vector:
        """2 × (event times,) -> (rows,). The sum up to each row's time; `tied` at its event."""
        sums = np.zeros(self._size)
        sums[2::2] = at_risk.cumsum()
        sums[3::2] = sums[:-2:2] + tied
        return np.asarray(sums[self._cells])

    def totals(self, values: Vector) -> Vector:
        """(rows,) -> (events,). The sum over each risk set."""
        others, tied = self.by_time(values)
        return np.asarray(others[self.tie] + self.left * tied[self.tie])

    def hazards(self, values: Vector) -> Vector:
        """(events,) -> (rows,). The sum over the risk sets that hold each row."""
        sums: list[Any] = [np.bincount(self.tie, each) for each in (values, self.left * values)]
        return self.over_times(*sums)
