import pytest

import robfed
from small import attackers, run, statuses

MAJORITY = ("defense.max_byzantine=5", 'defense.trusted=["client-03"]')


@pytest.mark.parametrize("attack", ["label-flip", "fake-rows", "impostor"])
def test_one_trusted_site_outlasts_a_hostile_majority(tmp_path, attack):
    result = run(tmp_path, *MAJORITY, attackers(5, attack))
    assert result.summary["defense"] == "audit + trusted sites"
    assert result.metrics["accuracy"] > 0.88
    assert statuses(result, hostile=False) == {"ok"}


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
        ("defense.rule=median", "would ignore `trusted`"),
        ("data.reference=20", "cannot be used with data.reference"),
    ],
)
def test_what_would_defeat_it_is_refused(tmp_path, setting, complaint):
    with pytest.raises(robfed.InputError, match=complaint):
        run(tmp_path, *MAJORITY, setting)
