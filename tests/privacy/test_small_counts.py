"""In training too, a site's profile and its test tallies hold no small count."""

import numpy as np
import pytest

from robfed_client.privacy.redaction import redacted
from robfed_client.reading.shards import read_shard
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.data.settings import TableSettings
from robfed_common.training.settings import ClassifySettings


def test_a_profile_gives_no_small_count_or_single_value(tmp_path):
    lines = [f"{20 + at % 50},0,well" for at in range(200)] + [",37.5,ill"]
    (file := tmp_path / "site.csv").write_text("\n".join(["age,dose,outcome", *lines]))
    tables, task = TableSettings(label="outcome"), ClassifySettings()
    shard = read_shard(file, None, tables=tables, task=task, held_out_share=0, seed=0)
    profile = redacted(shard, 3)
    age, dose = profile.columns
    assert (profile.class_counts, age.present) == ((3, 198), 201)
    assert (dose.mean, dose.deviation, dose.magnitude) == (0, 0, 0)


@pytest.mark.parametrize(("classes", "rows"), [(2, 30), (4, 60), (10, 30)])
def test_tallies_have_no_small_count_and_keep_their_scores(classes, rows):
    outcome, random, plain, guarded = (
        Classes("abcdefghij"[:classes]),
        np.random.default_rng(0),
        [],
        [],
    )
    for seed in range(400):
        labels = random.integers(classes, size=rows)
        scores = np.exp(random.normal(size=(len(labels), classes)) + 1.5 * np.eye(classes)[labels])
        predictions = scores / scores.sum(axis=1, keepdims=True)
        plain.append(outcome.tally(labels, predictions))
        guarded.append(outcome.guarded_tally(labels, predictions, 3, seed))
    assert np.isin(plain, (1, 2)).any()
    assert not np.isin(guarded, (1, 2)).any()
    expected = outcome.score_tallies(plain, 0)
    assert outcome.score_tallies(guarded, 0) == pytest.approx(expected, abs=0.015)


def test_two_rows_of_numbers_give_no_tally():
    assert not Numbers(0, 1).guarded_tally(np.ones(2), np.zeros((2, 1)), 3, 0).any()
