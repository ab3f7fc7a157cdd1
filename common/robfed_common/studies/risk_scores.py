"""A survival model's discrimination, and its calibration at a horizon."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.outcomes.base import Labels
from robfed_common.site_scores.base import Assessment, Assessor
from robfed_common.site_scores.scores import (
    INTERCEPT,
    SLOPE,
    Estimate,
    Score,
    clustered_error,
    has_repeats,
)
from robfed_common.studies.concordance import concordance
from robfed_common.studies.cox import cox_likelihood
from robfed_common.studies.own_fit import maximize

# Rows that are alike must have equal risks, whatever the order of the arithmetic.
_DECIMALS = 10


@dataclass(frozen=True)
class RiskAssessor(Assessor):
    """Assesses predicted risks of the event by `horizon`. An outcome is a time, and 1 for an event.

    What is observed is Kaplan and Meier's risk. The calibration intercept is the logarithm of the
    observed risk over the predicted one, and the slope is that of a Cox model on the risk score.
    """

    observed = Score("observed", 0, 1)
    scores = (Score("c_index", 0, 1), INTERCEPT, SLOPE, observed, Score("predicted", 0, 1))

    horizon: float

    def outcomes(self, rows: Any) -> Labels:
        return np.column_stack([rows.offset, super().outcomes(rows)])

    def _has_outcomes(self, labels: Labels, persons: Indices) -> bool:
        return self._are_common(persons, labels[:, 1] == 1)

    def _assess(self, labels: Labels, predictions: Matrix, persons: Indices) -> Assessment:
        order = labels[:, 0].argsort(kind="stable")
        labels, persons, (survival, risks) = labels[order], persons[order], predictions[order].T
        times, is_event = labels[:, 0].astype(float), labels[:, 1] == 1
        # Of the two chances, the smaller has all its digits.
        hazards = -np.where(risks < 0.5, np.log1p(-risks), np.log(survival.clip(1e-300)))
        index = np.log(hazards.clip(1e-300)).round(_DECIMALS)
        predicted = Estimate(float(risks.mean()), 0.0)
        observed = intercept = None
        if self._may_show(labels, persons) and predicted.value:
            risk, error = observed = self._observed(labels, persons)
            intercept = Estimate(math.log(risk / predicted.value), error / risk)
        ranked = times, is_event, index, persons
        estimates = [concordance(*ranked), intercept, _slope(*ranked), observed, predicted]
        return Assessment(len(labels), estimates, self._curve(risks, labels, persons))

    def _may_show(self, observed: Vector, persons: Indices) -> bool:
        times, events = observed.T
        failed = (events == 1) & (times <= self.horizon)
        return self._are_common(persons, failed, ~failed & (times >= self.horizon))

    def _observed(self, observed: Vector, persons: Indices) -> Estimate:
        """Returns the risk by the horizon. With a row for each person, the error is Greenwood's."""
        times, events = observed.T
        failed = (events == 1) & (times <= self.horizon)
        moments, counts = np.unique(times[failed], return_counts=True)
        at_risk = len(times) - np.sort(times).searchsorted(moments)
        survival, spared = float(np.prod(1 - counts / at_risk)), at_risk - counts
        # A row's weight raises log survival at each moment that it is at risk, and its event
        # lowers that.
        passed = moments.searchsorted(times, "right")
        influence = np.append(0, np.cumsum(counts / at_risk / spared))[passed]
        influence[failed] -= 1 / spared[passed[failed] - 1]
        return Estimate(1 - survival, survival * clustered_error(influence, persons))


def _slope(times: Vector, is_event: Any, index: Vector, persons: Indices) -> Estimate | None:
    if not (deviation := float(index.std())):
        return None
    design = ((index - index.mean()) / deviation)[:, None]
    found = maximize(
        partial(cox_likelihood, design, times, is_event, persons), np.zeros(1), np.ones(1)
    )
    if found is None or np.isnan(slope := found.estimates(np.eye(1))[0]):
        return None
    variance = found.inverse.matrix[0, 0]
    if has_repeats(persons):
        variance *= found.sums.meat[0, 0] * variance
    return Estimate(float(slope) / deviation, math.sqrt(variance) / deviation)
