"""Each attack must break the defence that it was built for, and no longer the default."""

import subprocess
from types import SimpleNamespace

import pytest

import robfed
from robfed.research.attack_search import AttackTrial
from support.harness import FEDSGD, ROBFED, saved, tiny
from support.small import attackers, run, statuses

UNEQUAL = ("data.partition=dirichlet", "defense.max_byzantine=2", "rounds=60")


@pytest.mark.parametrize("defence", ["defense.rule=", "data.reference=40"])
@pytest.mark.parametrize("algorithm", ["accelerated", "newton"])
@pytest.mark.parametrize("rows", ["false", "true"])
def test_a_back_door_on_unused_features_stays_shut(tmp_path, defence, algorithm, rows):
    options = f"options={{trigger=[0, 32, 39], rows={rows}}}"
    attack = attackers(2, "back-door", "scale=1.0", "evade=['audit']", options)
    settings = *UNEQUAL, attack, f"algorithm={algorithm}", "rounds=15"
    result = run(tmp_path / "default", *settings, defence)
    assert result.metrics["back_door_success"] < 0.1
    assert not result.model.parameters.reshape(65, 10)[[0, 32, 39]].any()


def test_the_same_back_door_opens_spectral_trim(tmp_path):
    attack = attackers(2, "back-door", "options={trigger=[0, 32, 39]}")
    newton = "algorithm=newton", "rounds=15"  # with momentum, the outcome turns on rounding
    result = run(tmp_path, *UNEQUAL, attack, *newton, "defense.rule=spectral-trim")
    assert result.metrics["back_door_success"] > 0.8
    assert result.metrics["accuracy"] > 0.85


@pytest.mark.parametrize("task", ["classify", "clean-labels"])
@pytest.mark.parametrize("attack", ["bit-flip", "alie", "cancel"])
def test_the_audit_catches_a_lie_unless_it_is_made_to_just_pass(tmp_path, task, attack):
    settings = *UNEQUAL, f"task.kind={task}", "data.validation=100", "rounds=25"
    caught = run(tmp_path / "plain", *settings, attackers(2, attack, "scale=5.0"))
    sly = run(tmp_path / "sly", *settings, attackers(2, attack, "scale=5.0", "evade=['audit']"))
    assert "excluded" not in statuses(sly, hostile=True)
    assert statuses(caught, hostile=True) == {"excluded"}


@pytest.mark.slow
def test_a_lie_can_keep_the_trust_of_reference_rows(tmp_path):
    def reasons(*evade):
        attack = attackers(1, "fake-rows", *evade)
        result = run(tmp_path / str(len(evade)), *UNEQUAL, "data.reference=100", attack)
        return [client["reason"] or "" for client in result.summary["clients"] if client["attack"]]

    assert "reference rows" in reasons()[0]
    assert "reference rows" not in reasons("evade=['reference', 'audit']")[0]


def test_an_attacks_options_are_checked(tmp_path):
    with pytest.raises(robfed.InputError, match="Did you mean width"):
        run(tmp_path, attackers(1, "decoy", "options={widht=1}"))


@pytest.mark.slow
def test_the_search_finds_that_the_mean_can_be_ruined(tmp_path):
    mean = "defense={rule='mean', max_byzantine=1}", "clients.count=3", "rounds=2"
    config = saved(tiny(tmp_path, *FEDSGD, *mean), tmp_path)
    command = [ROBFED, "worst-case", config, "--seeds", "1", "--jobs", "1", "--out", "search"]
    command += ["--metric=accuracy", "--metric=auc", "--trial-rounds=1"]
    table = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    honest, worst = ([cell.strip() for cell in row.split("|")] for row in table.splitlines()[2:4])
    assert float(worst[3]) < 0.2 < 0.7 < float(honest[3])
    assert "back-door" in table


@pytest.mark.parametrize("claim", ["rarest", "new"])
def test_a_lie_under_a_false_class_can_pass_the_audit_too(tmp_path, claim):
    liars = attackers(2, "label-flip", f"claimed_class='{claim}'", "evade=['audit']")
    assert "excluded" not in statuses(run(tmp_path, *UNEQUAL, "rounds=15", liars), hostile=True)


def test_a_trial_is_judged_by_its_worst_metric_on_the_seeds_that_were_not_refused():
    def trial(*scores):
        def completed(score):
            summary = {"status": "finished" if score else "contested"}
            metrics = dict(zip(("accuracy", "auc"), score, strict=False))
            result = SimpleNamespace(summary=summary, metrics=metrics)
            return SimpleNamespace(error=None if score else "refused", result=result)

        return AttackTrial(None, list(map(completed, scores)))

    honest, attacked = trial((0.5, 0.5), (0.8, 0.9)), trial((), (0.7, 0.6))
    assert attacked.fall(honest, ["accuracy"]) == pytest.approx(0.1)
    assert attacked.fall(honest, ["accuracy", "auc"]) == pytest.approx(0.3)
