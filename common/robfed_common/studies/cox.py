"""Cox's partial likelihood in one stratum, with Efron's ties, in time linear in the rows."""

from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.studies.likelihood import Likelihood, meat

# Keeps every risk, and its inverse, finite after a step that overshoots.
LEAST_LOG_RISK = -200.0


def cox_likelihood(
    design: Matrix, times: Vector, is_event: Any, clusters: Indices | None, coefficients: Vector
) -> Likelihood:
    """Sums one stratum, whose `times` must rise. Residuals follow Therneau and Grambsch (2000)."""
    zero = np.zeros(design.shape[1])
    if not is_event.any():
        return Likelihood(0.0, zero, np.diag(zero), np.diag(zero), zero)
    log_risks = design @ coefficients if len(coefficients) else np.zeros(len(times))
    log_risks = (log_risks - log_risks.max()).clip(LEAST_LOG_RISK)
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
    total = float(log_risks[sets.events].sum() - np.log(sizes).sum())
    return Likelihood(total, scores.sum(axis=0), information, meat(scores, clusters), zero)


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
