import json
import logging

import numpy as np
import pytest

import robfed
from robfed.config.loading import load_config
from robfed.simulation.running import simulate
from support.harness import FEDSGD, AtRound, in_memory, outcome, tiny

PLUGINS = """
import json
import numpy as np

calls = []

class Momentum:
    def __init__(self, decay):
        self.decay, self.history = decay, {}

    def __call__(self, given):
        for name, vector in zip(given.ids, given.vectors):
            average = self.history.setdefault(name, np.zeros_like(vector))
            average += (1 - self.decay) * (vector - average)
        jitter = 1e-3 * given.random.normal(size=given.vectors.shape[1])
        return given.weights @ np.array([self.history[name] for name in given.ids]) + jitter

class Drift:
    def __init__(self, log=None):
        self.total, self.log = 0.0, log

    def __call__(self, given):
        self.total += given.random.normal()
        if self.log:
            median = given.rule(np.array([[0.0], [1.0], [100.0]])).item()
            seen = [given.round, given.part, len(given.model), len(given.rows), median]
            open(self.log, "a").write(json.dumps(seen) + "\\n")
        return given.honest.mean(axis=0) + self.total * np.arange(given.attackers)[:, None]

class KeepsAGenerator:
    def __call__(self, given):
        self.random = given.random
        return given.vectors[0]

def counting(vectors, max_byzantine):
    calls.append(1)
    return vectors.mean(axis=0) / len(calls)

def forgetful(honest, attackers):
    honest.mean(axis=0)
"""


@pytest.fixture
def named(tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    return lambda name: f'function="{tmp_path / "plugins.py"}:{name}"'


def rule(function, options=""):
    return f'defense.rule={{kind="custom", {function}, options={{{options}}}}}'


def attack(function, options=""):
    return f'clients.byzantine=[{{count=2, attack="custom", {function}, options={{{options}}}}}]'


@pytest.mark.slow
def test_their_state_survives_a_resume_and_is_the_same_over_grpc(tmp_path, named):
    plugins = rule(named("Momentum"), "decay=0.5"), attack(named("Drift"))
    config = tiny(tmp_path, *FEDSGD, *plugins, "defense.max_byzantine=2")
    whole = in_memory(config, tmp_path / "whole")

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut", observers=[AtRound({5: interrupt})])
    in_memory(config, tmp_path / "cut", resume=True)
    simulate(config, tmp_path / "remote")
    assert outcome(tmp_path / "cut") == outcome(whole.folder) == outcome(tmp_path / "remote")
    # Equal replies would have been noticed, so each attacker sent its own.
    assert not any("equal" in (client["reason"] or "") for client in whole.summary["clients"])


def test_a_functions_globals_start_afresh_in_every_run(tmp_path, named):
    config = tiny(tmp_path, *FEDSGD, rule(named("counting")), "rounds=3")
    first, second = (in_memory(config, tmp_path / name).model.parameters for name in "ab")
    np.testing.assert_array_equal(first, second)


def test_an_attack_sees_the_round_the_part_the_model_its_rows_and_the_rule(tmp_path, named):
    spy = attack(named("Drift"), f'log="{tmp_path / "seen"}"')
    in_memory(tiny(tmp_path, *FEDSGD, spy, "defense.rule=median", "rounds=2"), tmp_path / "run")
    seen = [json.loads(line) for line in (tmp_path / "seen").read_text().splitlines()]
    assert seen == [[1, "gradient", 21, 192, 1.0], [2, "gradient", 21, 192, 1.0]]


def test_a_named_rule_can_have_the_audit_too(tmp_path, named):
    flip = 'clients.byzantine=[{attack="bit-flip"}]'
    config = tiny(tmp_path, *FEDSGD, rule(named("Momentum"), "decay=0"), flip, "defense.audit=true")
    clients = in_memory(config, tmp_path / "run").summary["clients"]
    assert [client["attack"] for client in clients if client["status"] == "excluded"] == [
        "bit-flip"
    ]


@pytest.mark.parametrize(
    ("make", "name", "complaint"),
    [
        (attack, "forgetful", "returned None for a gradient"),
        (rule, "KeepsAGenerator", "keeps a Generator, which cannot go into a checkpoint"),
        (rule, "Momentum", "does not take these options.*decay"),
    ],
)
def test_a_broken_one_is_an_error(tmp_path, named, make, name, complaint):
    with pytest.raises(robfed.InputError, match=complaint):
        in_memory(tiny(tmp_path, *FEDSGD, make(named(name))), tmp_path / "run")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (["clients.byzantine.0.attack=mimic"], "`scale` is ignored"),
        (["defense.rule=krum", "defense.weighting=size"], "ignores defense.weighting"),
        (["defense.rule=krum"], None),
        (["defense.rule=median", "defense.weighting=size"], None),
    ],
)
def test_a_setting_that_would_be_ignored_gets_a_warning(caplog, settings, warning):
    with caplog.at_level(logging.WARNING, "robfed"):
        load_config("digits-cleaning", settings)
    assert warning in caplog.text if warning else not caplog.text
