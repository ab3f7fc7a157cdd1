"""Cox's partial likelihood in one stratum, with Efron's ties, in time linear in the rows."""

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
    """Sums one stratum, whose `times` must rise.

    One extreme value can make a row's risk e^300 times the others'. So the events are taken in
    tiers, each relative to the row of highest risk that is still at risk.
    """
    zero = np.zeros(design.shape[1])
    log_risks = design @ coefficients if len(coefficients) else np.zeros(len(times))
    events = np.flatnonzero(is_event)
    firsts = times.searchsorted(times[events])
    peaks = np.maximum.accumulate(log_risks[::-1])[::-1][firsts]
    tiers = (peaks[:1] - peaks) // TIER
    # More tiers than that come only from a step that has overshot.
    total = 0.0 if len(distinct := np.unique(tiers)) <= MAX_TIERS else np.nan
    information, scores = np.diag(zero), np.zeros_like(design)
    for tier in distinct[: MAX_TIERS * (total == 0)]:
        first = firsts[(tiers == tier).argmax()]
        is_own = np.zeros(len(times), bool)
        is_own[events[tiers == tier]] = True
        centred = design[first:] - design[first + log_risks[first:].argmax()]
        own_risks = centred @ coefficients if len(coefficients) else log_risks[first:]
        found = _tier(centred, own_risks, times[first:], is_own[first:])
        total, information = total + found[0], information + found[1]
        scores[first:] += found[2]
    return Likelihood(total, scores.sum(axis=0), information, meat(scores, clusters), zero)


def _tier(
    design: Matrix, log_risks: Vector, times: Vector, is_event: Any
) -> tuple[float, Matrix, Matrix]:
    """Returns some events' log-likelihood, their information, and each row's score residuals.

    The residuals follow Therneau and Grambsch (2000).
    """
    risks, sets = np.exp(log_risks), _RiskSets(times, is_event)
    sizes = sets.totals(risks)
    means = np.column_stack([sets.totals(risks * column) / sizes for column in design.T])
    expected = risks * sets.hazards(1 / sizes)

    scaled = np.sqrt(expected)[:, None] * design
    information = scaled.T @ scaled - means.T @ means
    scores = np.multiply((is_event - expected)[:, None], design, out=scaled)
    for column, mean in zip(scores.T, means.T, strict=True):
        column += risks * sets.hazards(mean / sizes)
        column[sets.events] -= sets.over_ties(mean) / sets.ties
    return float(log_risks[sets.events].sum() - np.log(sizes).sum()), information, scores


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
