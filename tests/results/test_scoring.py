"""Test metrics from rows that the sites hold out."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

import robfed
from robfed.report.presentation import Presentation
from robfed.report.record import Run
from robfed_common.data.outcomes.classes import Classes

OUTCOME = Classes(("no", "yes"))
tally, score_tallies = OUTCOME.tally, OUTCOME.score_tallies


def site(seed, skill, rows=200):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    chances = 1 / (1 + np.exp(-skill * (2 * labels - 1) - random.normal(size=rows)))
    return labels, np.column_stack([1 - chances, chances])


def test_with_no_liars_they_are_those_of_the_pooled_rows():
    sites = [site(0, 0.3, 50), site(1, 1.5, 400)]
    labels, chances = (np.concatenate(parts) for parts in zip(*sites, strict=True))
    named = chances.argmax(axis=1)
    expected = {
        "accuracy": accuracy_score(labels, named),
        "f1": f1_score(labels, named, average="weighted"),
        "auc": roc_auc_score(labels, chances[:, 1]),
    }
    assert score_tallies([tally(*s) for s in sites], 0) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("claim", [-50, 50])
def test_a_liar_with_a_billion_rows_leaves_them_in_the_honest_range(claim):
    honest = [tally(*site(seed, skill)) for seed, skill in enumerate([-0.3, 0.3, 0.6])]
    found = score_tallies([*honest, 5e6 * tally(*site(9, claim))], 1)
    for name, value in found.items():
        own = [score_tallies([counts], 0)[name] for counts in honest]
        assert min(own) <= value <= max(own)


def test_baselines_are_compared_on_the_same_rows(tmp_path):
    """The rows of `hard` cannot be learned, so trimming leaves that site out."""
    random, sites = np.random.default_rng(0), []
    for name in "easy", "plain", "hard":
        doses = random.normal(size=200)
        is_ill = random.random(200) < 0.5 if name == "hard" else doses > 0
        lines = map("{:.3f},{}".format, doses, is_ill)
        (tmp_path / f"{name}.csv").write_text("\n".join(["dose,ill", *lines]))
        sites.append({"name": name, "file": tmp_path / f"{name}.csv"})
    config = {"rounds": 20, "defense": {"max_byzantine": 1}, "clients": {"sites": sites}}
    result = robfed.run(config, out=tmp_path / "run", transport="memory")
    everyone = np.mean([client["metrics"]["accuracy"] for client in result.summary["clients"]])
    assert result.metrics["accuracy"] > everyone + 0.05
    assert result.summary["untrimmed_metrics"]["accuracy"] == pytest.approx(everyone)
    said = " ".join(
        " ".join(finding) for finding in Presentation().findings(Run.load(result.folder, ""))
    )
    assert (f"{everyone:.3f}" in said, f"{result.metrics['accuracy']:.3f}" in said) == (True, False)


def test_allowing_for_liars_leaves_the_pooled_scores_of_unequal_honest_sites():
    sites = [site(seed, skill) for seed, skill in enumerate([0.2, 0.5, 1, 2, 2.5, 3, 4])]
    tallies = [size * tally(*each) for size, each in zip([1, 9, 1, 1, 2, 1, 1], sites, strict=True)]
    assert score_tallies(tallies, 1) == pytest.approx(score_tallies(tallies, 0))


def test_a_site_that_reverses_its_labels_is_left_out_of_the_scores():
    honest = [tally(*site(seed, skill)) for seed, skill in enumerate([0.5, 0.6, 0.8, 1, 1.1])]
    found = score_tallies([*honest, 5 * tally(*site(9, -1))], 1)
    assert found == pytest.approx(score_tallies(honest, 0), abs=0.03)


def test_lucky_tiny_sites_give_liars_no_room_to_flatter_the_model():
    honest = [tally(*site(seed, 0.5, 300)) for seed in range(10)]
    honest += [tally(*site(seed, 3, 10)) for seed in range(3)]
    found = score_tallies([*honest, *[1e6 * tally(*site(9, 2))] * 3], 3)
    assert found == pytest.approx(score_tallies(honest, 0), abs=0.05)
