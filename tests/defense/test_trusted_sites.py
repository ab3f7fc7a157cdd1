import numpy as np
import pytest

import robfed
from support.small import BASE, attackers, run, sites, statuses

MAJORITY = ("defense.max_byzantine=5", 'defense.trusted=["client-03"]')


@pytest.mark.parametrize("attack", ["label-flip", "fake-rows", "impostor"])
def test_one_trusted_site_outlasts_a_hostile_majority(tmp_path, attack):
    result = run(tmp_path, *MAJORITY, attackers(5, attack))
    assert result.summary["defense"] == "audit + trusted sites"
    assert result.metrics["accuracy"] > 0.88
    assert statuses(result, hostile=False) == {"ok"}


@pytest.mark.parametrize("setting", ["data.reference=20", "defense.rule=fltrust"])
def test_it_goes_with_reference_rows_and_with_a_rule_that_needs_a_reference(tmp_path, setting):
    assert run(tmp_path, *MAJORITY, setting, attackers(5, "label-flip")).metrics["accuracy"] > 0.85


@pytest.mark.parametrize("task", ["clean-labels", "learn-regularization"])
def test_it_serves_bilevel_tasks_too(tmp_path, task):
    settings = f"task.kind={task}", "data.validation=150", "rounds=40"
    assert (
        run(tmp_path, *MAJORITY, *settings, attackers(5, "label-flip")).metrics["accuracy"] > 0.88
    )


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('defense.trusted=["nobody"]', "must name honest ones"),
        ("defense.rule=median", "needs a rule that judges replies by a reference"),
    ],
)
def test_what_would_defeat_it_is_refused(tmp_path, setting, complaint):
    with pytest.raises(robfed.InputError, match=complaint):
        run(tmp_path, *MAJORITY, setting)


def test_a_budget_that_leaves_only_liars_beside_it_is_refused(tmp_path):
    with pytest.raises(robfed.InputError, match="one must be honest"):
        run(tmp_path, *MAJORITY, "defense.max_byzantine=7")


@pytest.fixture
def lead_hospital(tmp_path):
    """The first site has most of the rows and of the cases. One column varies at one site only."""
    random, tables = np.random.default_rng(0), []
    for place, (rows, intercept) in enumerate([(1500, -1), *[(150, -4)] * 4]):
        features = random.normal(size=(rows, 3)) * [1, 1, place == 1]
        risks = 1 / (1 + np.exp(-features[:, 0] - intercept))
        tables.append((features, random.random(rows) < risks))
    return BASE | {"data": {"label": "label"}, "clients": {"sites": sites(tmp_path, *tables)}}


def test_a_trusted_site_counts_for_its_size(tmp_path, lead_hospital):
    pooled = run(tmp_path / "pooled", "defense.max_byzantine=0", base=lead_hospital)
    trusting = run(tmp_path / "trusting", 'defense.trusted=["s0"]', base=lead_hospital)
    voting = run(tmp_path / "voting", base=lead_hospital)
    intercepts = [each.model.parameters[-1] for each in (pooled, trusting, voting)]
    assert abs(intercepts[1] - intercepts[0]) < abs(intercepts[2] - intercepts[0]) / 2
    assert statuses(trusting, hostile=False) <= {"ok", "different"}


def test_a_singular_site_does_not_fail_the_last_check(tmp_path, lead_hospital):
    result = run(tmp_path / "run", "task.l2=0", base=lead_hospital)
    assert statuses(result, hostile=False) <= {"ok", "different"}
