"""The losses that come with the sites' answers, against scikit-learn's on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from robfed_client.attacks.attacker import Attacker
from robfed_client.privacy.gate import Gate
from robfed_common.protocol.messages import Answer
from support.federation import hostile_sites
from support.small import attackers, run

LOSSES = {"train_loss", "validation_loss"}


def losses(result):
    return {name: value for name, value in result.history[-1].items() if name in LOSSES}


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["defense.max_byzantine=1", "defense.rule=mean"],
        ["privacy.secure_sums=true"],
        ["algorithm={kind='sgd', batch_size=1000, schedule='constant'}"],
        ["algorithm=newton"],
        ["network.bfloat16=true"],
    ],
    ids=str,
)
def test_a_round_logs_the_loss_at_the_model_that_it_began_with(tmp_path, settings):
    config = hostile_sites(tmp_path)
    settings = *settings, "task.l2=0", "data.test_fraction=0", "output.evaluate_every=1"
    before = run(tmp_path / "2", *settings, "rounds=2", "output.losses=false", base=config)
    result = run(tmp_path / "3", *settings, "rounds=3", base=config)
    sites = [pd.read_csv(site["file"]) for site in config["clients"]["sites"]]
    each = [log_loss(rows.outcome, before.model.predict_proba(rows)) for rows in sites]
    expected = np.median(each) if "defense.rule=mean" in settings else np.mean(each)
    closeness = 1e-2 if "network.bfloat16=true" in settings else 1e-6
    assert losses(result) == {"train_loss": pytest.approx(expected, rel=closeness)}
    assert result.history[1]["exchanges"] == before.history[1]["exchanges"]
    assert not losses(before)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ([attackers(1, "ipm")], {"train_loss"}),
        (["data.reference=50", "defense.max_byzantine=5"], {"train_loss"}),
        (["task.model=trees", "task.depth=2"], {"validation_loss"}),
        (["task=clean-labels", "data.validation=80"], LOSSES),
        (["task=learn-regularization", "data.validation=80", "algorithm=rob-fedbob"], LOSSES),
    ],
)
def test_every_task_logs_and_draws_a_loss_that_falls(tmp_path, settings, names):
    shown = "output.evaluate_every=1", "output.report=true"
    result = run(tmp_path, *settings, *shown, "rounds=4")
    assert losses(result).keys() == names
    for name in names:
        assert 0 < result.history[-1][name] < result.history[0][name] < np.log(10) + 0.1
        assert f'aria-label="{name} by round"' in (result.folder / "report.html").read_text()


@pytest.mark.parametrize("lie", [[1e20, 1, -5, 1], [np.nan, 1, 0, np.inf], [1, 1e-5, 0, 0], [1]])
@pytest.mark.parametrize(
    "trusted", [[], ["defense.trusted=['client-01']", "defense.max_byzantine=5"]]
)
def test_liars_neither_move_a_loss_nor_invent_one(tmp_path, monkeypatch, lie, trusted):
    truthful = Attacker.answer

    def answer(*arguments):
        answers, state = truthful(*arguments)
        return [Answer(each.vectors, np.array(lie, float)) for each in answers], state

    monkeypatch.setattr(Attacker, "answer", answer)
    liars = attackers(5 if trusted else 1, "truthful")
    result = run(tmp_path, "algorithm=fedsgd", "rounds=1", liars, *trusted)
    assert losses(result) == {"train_loss": pytest.approx(np.log(10))}


@pytest.mark.parametrize("setting", ["output.losses=false", "privacy.epsilon=8"])
def test_no_loss_leaves_a_site_unless_its_plan_says_so(tmp_path, monkeypatch, setting):
    if "epsilon" in setting:
        pytest.importorskip("dp_accounting")
    reply, sent = Gate.reply, []
    monkeypatch.setattr(Gate, "reply", lambda *given: sent.append(reply(*given)) or sent[-1])
    result = run(tmp_path, setting, "rounds=2", "clients.count=1")
    assert {len(each.losses) for each in sent if isinstance(each, Answer)} == {0}
    assert "loss" not in json.dumps(result.history)
