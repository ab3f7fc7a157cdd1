"""A classifier's discrimination and calibration."""

from collections.abc import Sequence

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector, sigmoid
from robfed_common.data.outcomes.base import Labels
from robfed_common.site_scores.base import Assessment, Assessor
from robfed_common.site_scores.scores import (
    INTERCEPT,
    SLOPE,
    Estimate,
    Proportion,
    Score,
    clustered_error,
    has_repeats,
)

AUC, ACCURACY = Score("auc", 0, 1), Proportion("accuracy")


class _Classifier(Assessor):
    """The base of the classifiers' assessors. A row's `observed` is 1 for an event, else 0."""

    observed = Proportion("observed")

    def accepts(self, predictions: Matrix) -> bool:
        return bool(predictions.min() >= 0 and predictions.max() <= 1 + 1e-4)

    def _may_show(self, observed: Vector, persons: Indices) -> bool:
        return self._are_common(persons, observed == 1, observed == 0)


class TwoClasses(_Classifier):
    """Assesses a classifier of two classes. An event is a row of the second class."""

    scores = (AUC, ACCURACY, Score("brier", 0, 1), INTERCEPT, SLOPE)

    def _has_outcomes(self, labels: Labels, persons: Indices) -> bool:
        return self._may_show(labels, persons)

    def _assess(self, labels: Labels, predictions: Matrix, persons: Indices) -> Assessment:
        chances, events = predictions[:, 1].astype(float).clip(0, 1), labels.astype(float)
        decided = predictions.argmax(axis=1)
        sides = [side for side in (decided == 0, decided == 1) if side.any()]
        # Accuracy and the curve together give the confusion matrix. So either no bin straddles the
        # threshold, and each of its cells is a sum of bins, or the accuracy stays at the site.
        if all(self._may_show(events[side], persons[side]) for side in sides):
            accuracy = Estimate.of_mean((decided == labels).astype(float), persons)
            curves = (self._curve(chances[at], events[at], persons[at], at.mean()) for at in sides)
            curve = [each for part in curves for each in part]
        else:
            accuracy, curve = None, self._curve(chances, events, persons)
        auc = _auc(labels, predictions, persons, [1])
        brier = Estimate.of_mean((chances - events) ** 2, persons)
        calibration = _calibration(chances, events, persons, predictions.dtype)
        return Assessment(len(labels), [auc, accuracy, brier, *calibration], curve)


class ManyClasses(_Classifier):
    """Assesses a classifier of more than two classes.

    Calibration is of the likeliest class's probability, so an event is a right prediction.
    """

    scores = (AUC, ACCURACY, Score("brier", 0, 2), INTERCEPT, SLOPE)

    def _assess(self, labels: Labels, predictions: Matrix, persons: Indices) -> Assessment:
        chances = predictions.astype(float).clip(0, 1)
        shown = [c for c in np.unique(labels).tolist() if self._may_show(labels == c, persons)]
        auc = _auc(labels, chances, persons, shown) if shown else None
        own = chances[np.arange(len(labels)), labels]
        brier = Estimate.of_mean((np.vecdot(chances, chances) - 2 * own + 1).clip(0, 2), persons)
        confidence, hits = chances.max(axis=1), (chances.argmax(axis=1) == labels).astype(float)
        if not self._may_show(hits, persons):
            return Assessment(len(labels), [auc, None, brier, None, None], [])
        calibration = _calibration(confidence, hits, persons, predictions.dtype)
        estimates = [auc, Estimate.of_mean(hits, persons), brier, *calibration]
        return Assessment(len(labels), estimates, self._curve(confidence, hits, persons))


def _auc(labels: Labels, predictions: Matrix, persons: Indices, classes: Sequence[int]) -> Estimate:
    """Returns the mean of those classes' AUCs, one against all, with DeLong's standard error."""
    areas, influence = [], np.zeros(len(labels))
    for label in classes:
        scores, is_own = predictions[:, label], labels == label
        own, others = scores[is_own], scores[~is_own]
        wins, losses = _placements(own, others), 1 - _placements(others, own)
        areas.append(wins.mean())
        for rows, values in ((is_own, wins), (~is_own, losses)):
            influence[rows] += (values - areas[-1]) / np.sqrt(len(values) * (len(values) - 1))
    return Estimate(float(np.mean(areas)), clustered_error(influence, persons) / len(classes))


def _placements(scores: Vector, rivals: Vector) -> Vector:
    """Returns the share of the rivals that each score beats, ties counting half."""
    rivals = np.sort(rivals)
    beaten = rivals.searchsorted(scores, "left") + rivals.searchsorted(scores, "right")
    return np.asarray(beaten / (2 * len(rivals)))


def _calibration(
    chances: Vector, events: Vector, persons: Indices, dtype: np.dtype[np.floating]
) -> tuple[Estimate | None, Estimate | None]:
    """Returns Cox's calibration intercept and slope.

    The intercept is fitted with the log-odds as an offset. The slope is that on the log-odds.
    """
    epsilon = float(np.finfo(np.result_type(dtype, np.float32)).eps)
    chances = chances.clip(epsilon, 1 - epsilon)
    logits, ones = np.log(chances / (1 - chances)), np.ones((len(events), 1))
    intercept = _last_coefficient(ones, events, persons, logits)
    with_event, without = logits[events == 1], logits[events == 0]
    if with_event.min() >= without.max() or with_event.max() <= without.min():
        return intercept, None  # under separation the slope is infinite
    design = np.column_stack([ones, logits - logits.mean()])
    return intercept, _last_coefficient(design, events, persons, 0)


def _last_coefficient(
    design: Matrix, events: Vector, persons: Indices, offset: Vector | float
) -> Estimate | None:
    """Fits a logistic regression, and returns its last coefficient, or None if the fit fails.

    It uses Newton's method with step halving. The error is the sandwich's if persons repeat.
    """

    def loss(coefficients: Vector) -> float:
        return float(np.logaddexp(0, (1 - 2 * events) * (design @ coefficients + offset)).sum())

    coefficients = np.zeros(design.shape[1])
    for _ in range(100):
        chances = sigmoid(design @ coefficients + offset)
        try:
            covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design)
        except np.linalg.LinAlgError:
            break
        gradient = design.T @ (chances - events)
        step = covariance @ gradient
        if 0 <= step @ gradient < 1e-12 * len(events) and covariance[-1, -1] > 0:
            error = float(covariance[-1, -1] ** 0.5)
            if has_repeats(persons):
                error = clustered_error(design @ covariance[-1] * (events - chances), persons)
            return Estimate(float((coefficients - step)[-1]), error)
        trials, before = (coefficients - step / 2**at for at in range(64)), loss(coefficients)
        coefficients = next((trial for trial in trials if loss(trial) <= before), coefficients)
    return None
