from typing import get_args

import numpy as np
import pytest

from robfed_client.attacks.settings import AttackName
from robfed_server.training.algorithms.catalogue import ALGORITHMS
from support.small import attackers, run, statuses

NAMES = get_args(AttackName)
ATTACKS = NAMES[: NAMES.index("custom")]
TASKS = {
    settings: f"task.kind={'clean-labels' if settings.is_bilevel else 'classify'}"
    for settings in ALGORITHMS
    # The private ones' noise would pass for an attack, and a plug-in needs its code.
    if not settings.model_fields["kind"].default.startswith(("private-", "custom"))
}
TINY = ("data.train=60", "data.validation=30", "data.partition=dirichlet", "rounds=2")
SHORT = {"rob-fedbob": ["inner_steps"], "implicit": ["inner_steps", "solver_steps"]}
SHORT["fednd"] = ["cg_iterations"]


def settings_of(algorithm):
    kind = algorithm().kind
    short = [f"algorithm.{key}=2" for key in SHORT.get(kind, [])]
    return *TINY, TASKS[algorithm], f"algorithm={kind}", *short


@pytest.mark.parametrize("algorithm", TASKS, ids=lambda algorithm: algorithm().kind)
@pytest.mark.slow
def test_every_attack_alters_what_is_sent(tmp_path, algorithm):
    def model(attack, after):
        group = attackers(1, attack, f"after={after}")
        settings = *settings_of(algorithm), "clients.count=4", "defense.rule=mean", group
        return run(tmp_path / f"{attack}-{after}", *settings).model.parameters

    # An attacker that lies low sends the pooled reply or the honest mean.
    quiet = [model("bit-flip", 1000), model("ipm", 1000)]
    for attack in sorted(set(ATTACKS) - {"truthful"}):
        attacked = model(attack, 0)
        assert not any(np.allclose(attacked, other, atol=1e-5) for other in quiet), attack


@pytest.mark.parametrize("algorithm", TASKS, ids=lambda algorithm: algorithm().kind)
def test_every_rule_and_step_runs(tmp_path, algorithm):
    rules = ["median", "trimmed-mean", "geometric-median", "krum", "multi-krum"]
    rules += ["centered-clipping", "caf", "spectral-trim"]
    for rule, step in zip(rules, ["nnm", "arc", "bucketing"] * 3, strict=False):
        defense = f'defense={{rule="{rule}", before=["{step}"], max_byzantine=1}}'
        attack = attackers(1, "bit-flip", "scale=1e20")
        result = run(tmp_path / rule, *settings_of(algorithm), "clients.count=9", defense, attack)
        assert 0 < np.abs(result.model.parameters).max() < 100, rule


def test_a_sleeper_is_honest_until_it_wakes(tmp_path):
    settings = "algorithm=fedsgd", "defense.rule=mean", "rounds=25", "clients.count=3"
    asleep = run(tmp_path / "a", *settings, attackers(1, "sleeper"))
    honest = run(tmp_path / "b", *settings, attackers(1, "slow"))
    awake = run(tmp_path / "c", *settings, attackers(1, "sleeper", "after=20"))
    np.testing.assert_array_equal(asleep.model.parameters, honest.model.parameters)
    assert not np.allclose(awake.model.parameters, honest.model.parameters)


def test_an_attack_on_one_kind_of_reply_leaves_the_others(tmp_path):
    def attacked(part):
        only = attackers(1, "nan", f'only=["{part}"]')
        return run(tmp_path / part, "algorithm=fedsgd", "rounds=1", only)

    assert statuses(attacked("gradient"), hostile=True) == {"excluded"}
    assert statuses(attacked("direction"), hostile=True) == {"ok"}
