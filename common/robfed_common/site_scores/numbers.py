"""A regression's errors and calibration, in the units of the label."""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.outcomes.base import Labels
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.site_scores.base import Assessment, Assessor
from robfed_common.site_scores.scores import INTERCEPT, SLOPE, Estimate, Score, clustered_error

# Standardised numbers with less variance than this differ only by rounding.
_CONSTANT = 1e-12


@dataclass(frozen=True)
class NumberAssessor(Assessor):
    """Assesses a model that predicts a number.

    Standard errors are by the delta method, and do not assume a constant variance.
    """

    scores = (Score("rmse", low=0), Score("mae", low=0), Score("r2", high=1), INTERCEPT, SLOPE)
    observed = Score("observed")

    outcome: Numbers

    def _assess(self, labels: Labels, predictions: Matrix, persons: Indices) -> Assessment:
        labels, guesses = labels.astype(float), self.outcome.decide(predictions).astype(float)
        observed, predicted = self.outcome.decode(labels), self.outcome.decode(guesses)
        errors = observed - predicted
        squared = Estimate.of_mean(errors**2, persons)
        rmse = squared.value**0.5
        estimates = [
            Estimate(rmse, rmse and squared.std_error / (2 * rmse)),
            Estimate.of_mean(np.abs(errors), persons),
            _r2(labels, guesses, persons) if labels.var() > _CONSTANT else None,
            Estimate.of_mean(errors, persons),
            _slope(labels, guesses, persons) if guesses.var() > _CONSTANT else None,
        ]
        return Assessment(len(labels), estimates, self._curve(predicted, observed, persons))


def _r2(observed: Vector, predicted: Vector, persons: Indices) -> Estimate:
    errors, spreads = (observed - predicted) ** 2, (observed - observed.mean()) ** 2
    unexplained = float(errors.mean() / spreads.mean())
    influence = (errors - unexplained * spreads) / spreads.mean()
    return Estimate(1 - unexplained, Estimate.of_mean(influence, persons).std_error)


def _slope(observed: Vector, predicted: Vector, persons: Indices) -> Estimate:
    """Returns the least-squares calibration slope, with its HC1 sandwich error."""
    x, y = predicted - predicted.mean(), observed - observed.mean()
    slope, correction = float(x @ y / (x @ x)), (len(x) / (len(x) - 2)) ** 0.5
    return Estimate(
        slope, correction * clustered_error(x * (y - slope * x), persons) / float(x @ x)
    )
