"""A site's figures against answers found another way, and what they must not give away."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.site_scores import assessor_for
from robfed_common.site_scores.base import MAX_BINS
from robfed_common.site_scores.scores import Estimate, Proportion, Score

TWO, THREE = Classes("ab"), Classes("abc")


def overconfident(rows, seed, shift=0.0):
    """Labels, and predictions with ties."""
    random = np.random.default_rng(seed)
    logits = random.normal(shift, 1.5, rows).round(1)
    chances = special.expit(2 * logits + 0.5)
    labels = (random.random(rows) < special.expit(logits)).astype(int)
    return labels, np.column_stack([1 - chances, chances])


def test_the_scores_of_two_classes():
    labels, predictions = overconfident(400, 0)
    chances, logits = predictions[:, 1], special.logit(predictions[:, 1])
    auc, accuracy, brier, intercept, slope = assessor_for(TWO).assess(labels, predictions).estimates

    pairs = (1 + np.sign(chances[labels == 1, None] - chances[labels == 0])) / 2
    delong = np.hypot(stats.sem(pairs.mean(axis=0)), stats.sem(pairs.mean(axis=1)))
    assert auc == pytest.approx((metrics.roc_auc_score(labels, chances), delong))
    assert accuracy.value == pytest.approx(metrics.accuracy_score(labels, chances > 0.5))
    assert brier.value == pytest.approx(metrics.brier_score_loss(labels, chances))

    root = optimize.brentq(lambda a: (special.expit(logits + a) - labels).sum(), -5, 5)
    fitted = special.expit(logits + root)
    assert intercept == pytest.approx((root, (fitted @ (1 - fitted)) ** -0.5), rel=1e-5)
    line = LogisticRegression(C=np.inf, tol=1e-12).fit(logits[:, None], labels)
    weights = line.predict_proba(logits[:, None]).prod(axis=1)
    information = weights @ (logits - np.average(logits, weights=weights)) ** 2
    assert slope == pytest.approx((line.coef_.item(), information**-0.5), rel=1e-5)


def test_the_scores_of_three_classes():
    random = np.random.default_rng(1)
    labels = random.integers(3, size=150)
    predictions = special.softmax(random.normal(size=(150, 3)) + np.eye(3)[labels], axis=1)
    assess = assessor_for(THREE).assess
    auc, accuracy, brier, *_ = assess(labels, predictions).estimates
    assert auc.value == pytest.approx(metrics.roc_auc_score(labels, predictions, multi_class="ovr"))
    assert accuracy.value == pytest.approx(np.mean(predictions.argmax(axis=1) == labels))
    assert brier.value == pytest.approx(np.sum((predictions - np.eye(3)[labels]) ** 2) / 150)
    without = [assess(np.delete(labels, at), np.delete(predictions, at, 0)) for at in range(150)]
    jackknife = np.std([each.estimates[0].value for each in without]) * 149**0.5
    assert auc.std_error == pytest.approx(jackknife, rel=0.02)


def test_the_scores_of_a_number():
    random, assess = np.random.default_rng(2), assessor_for(Numbers(50, 10)).assess
    guesses = random.normal(size=300)
    labels = 0.3 + 0.7 * guesses + random.normal(size=300) * np.abs(guesses) / 2
    observed, predicted = 50 + 10 * labels, 50 + 10 * guesses
    found = assess(labels, guesses[:, None])
    values, errors = np.transpose(found.estimates)
    scores = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    calibration = np.mean(observed - predicted), stats.linregress(predicted, observed).slope
    assert values == pytest.approx(
        [*(score(observed, predicted) for score in scores), *calibration]
    )
    without = [assess(np.delete(labels, at), np.delete(guesses, at)[:, None]) for at in range(300)]
    jackknife = np.std([each.estimates for each in without], axis=0)[:, 0] * 299**0.5
    assert errors == pytest.approx(jackknife, rel=0.03)
    deciles = observed[guesses.argsort()].reshape(10, -1).mean(axis=1)
    assert [each.observed.value for each in found.curve] == pytest.approx(deciles)
    assert assess(np.ones(10), np.ones((10, 1))).estimates == [(0, 0), (0, 0), None, (0, 0), None]


def test_intervals():
    wilson = stats.binomtest(17, 20).proportion_ci(method="wilson")
    assert Proportion("p").interval(Estimate(0.85, 0), 20) == pytest.approx(wilson)
    logits = stats.norm(special.logit(0.9), 0.08 / (0.9 * 0.1)).interval(0.95)
    assert Score("s", 0, 1).interval(Estimate(0.9, 0.08), 20) == pytest.approx(
        special.expit(logits)
    )
    logs = np.exp(stats.norm(np.log(2), 0.5 / 2).interval(0.95))
    assert Score("s", low=0).interval(Estimate(2, 0.5), 20) == pytest.approx(logs)
    assert Score("s", high=1).interval(Estimate(-1, 0.5), 20) == pytest.approx(1 - logs[::-1])
    assert Score("s", 0, 1).interval(Estimate(1, 0), 20) is None


@pytest.mark.parametrize("min_count", [3, 11])
def test_no_small_count_is_shown_or_left_over(min_count):
    assessor, accuracies = assessor_for(TWO, min_count), set()
    for seed in range(150):
        labels, predictions = overconfident(10 + 2 * seed, seed, shift=seed % 5 - 2)
        if not assessor.is_enough(labels):
            assert np.bincount(labels, minlength=2).min() < min_count
            continue
        found = assessor.assess(labels, predictions)
        rows = np.array([each.rows for each in found.curve])
        events = (rows * [each.observed.value for each in found.curve]).round()
        assert min(*events, *(rows - events)) >= min_count
        assert (rows.sum(), events.sum()) == (len(labels), labels.sum())
        assert len(rows) <= MAX_BINS
        accuracies.add(found.estimates[1] is None)
        if found.estimates[1]:  # then it says nothing that the curve does not
            is_high = [each.predicted > 0.5 for each in found.curve]
            right = np.where(is_high, events, rows - events).sum()
            assert right == pytest.approx(found.estimates[1].value * len(labels))
    assert accuracies == {True, False}


def test_a_few_mistakes_among_many_classes_stay_at_the_site():
    labels = np.arange(30) % 3
    predictions = 0.1 + 0.7 * np.eye(3)[np.append(1, labels[1:])]
    found = assessor_for(THREE).assess(labels, predictions)
    assert (found.estimates[1], found.curve) == (None, [])


@pytest.mark.parametrize("chances", [[0.3, 0.3], [0.2, 0.8], [0.0, 1.0], [1.0, 0.0]])
def test_predictions_that_are_constant_or_separate_the_classes_have_no_slope(chances):
    labels = np.arange(20) % 2
    predictions = np.column_stack([1 - np.take(chances, labels), np.take(chances, labels)])
    auc, *_, slope = assessor_for(TWO).assess(labels, predictions).estimates
    assert (auc.value, slope) == (metrics.roc_auc_score(labels, predictions[:, 1]), None)
