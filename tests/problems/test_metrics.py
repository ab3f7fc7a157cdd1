import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from robfed_common.data.outcomes.classes import Classes


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_and_summed_tallies_agree_with_scikit_learn(classes):
    random = np.random.default_rng(0)
    chances = random.multinomial(9, np.ones(classes) / classes, size=500) + 0.5  # with ties
    chances /= chances.sum(axis=1, keepdims=True)
    labels = np.array([random.choice(classes, p=row) for row in chances])
    expected = {
        "accuracy": accuracy_score(labels, chances.argmax(axis=1)),
        "f1": f1_score(labels, chances.argmax(axis=1), average="weighted"),
        "auc": roc_auc_score(labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
    }
    outcome = Classes(range(classes))
    assert outcome.score(labels, chances) == pytest.approx(expected)
    counts = [outcome.tally(labels[part], chances[part]) for part in np.s_[:100, 100:]]
    assert outcome.score_tallies(counts, 0) == pytest.approx(expected, abs=1e-3)


def test_one_class_has_no_auc():
    assert Classes("ab").score(np.zeros(3, int), np.tile([0.8, 0.2], (3, 1))) == {
        "accuracy": 1,
        "f1": 1,
        "auc": None,
    }
