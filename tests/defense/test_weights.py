import json
from itertools import product

import numpy as np
import pytest
import skfuzzy
from skfuzzy import control

from robfed_server.defense.fuzzy import fuzzy_weight
from robfed_server.defense.settings import Fuzzy
from support.small import attackers, run, statuses

LEVELS = {"small": [0, 0, 0.5], "medium": [0, 0.5, 1], "large": [0.5, 1, 1]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fuzzy_weights_agree_with_scikit_fuzzy():
    universe = np.linspace(0, 1, 401)
    size, balance = control.Antecedent(universe, "size"), control.Antecedent(universe, "balance")
    weight = control.Consequent(universe, "weight")
    for variable, (level, corners) in product((size, balance, weight), LEVELS.items()):
        variable[level] = skfuzzy.trimf(universe, corners)
    rules = [
        control.Rule(size[row] & balance[column], weight[level])
        for row, levels in zip(LEVELS, Fuzzy().rules, strict=True)
        for column, level in zip(LEVELS, levels, strict=True)
    ]
    oracle = control.ControlSystemSimulation(control.ControlSystem(rules))
    for point in [(0, 0), (1, 1), (0.5, 0.5), *np.random.default_rng(0).random((12, 2))]:
        oracle.inputs({"size": point[0], "balance": point[1]})
        oracle.compute()
        assert fuzzy_weight(*point, Fuzzy()) == pytest.approx(oracle.output["weight"], abs=1e-4)


def test_no_rule_weighs_a_bigger_or_better_balanced_site_less():
    weights = np.array([[fuzzy_weight(s, b, Fuzzy()) for b in (0, 0.5, 1)] for s in (0, 0.5, 1)])
    assert (np.diff(weights, axis=0) >= 0).all()
    assert (np.diff(weights, axis=1) >= 0).all()


@pytest.mark.parametrize("weighting", ["size", "fuzzy"])
def test_a_huge_claim_of_rows_gains_only_a_capped_share(tmp_path, weighting):
    boast = attackers(1, "slow", "claimed_rows=9000000")
    settings = "defense.rule=mean", f"defense.weighting={weighting}", "algorithm=fedsgd"
    result = run(tmp_path, *settings, "rounds=1", boast)
    shares = json.loads((tmp_path / "influence.jsonl").read_text())["shares"]
    (liar,) = (client["name"] for client in result.summary["clients"] if client["attack"])
    assert 1 / 8 <= shares[liar] <= (1 / 8 + 1 / 2) / 2 + 1e-5


@pytest.mark.parametrize("rows", [0, 10**15])
def test_an_impossible_claim_of_rows_is_refused(tmp_path, rows):
    result = run(tmp_path, "rounds=20", attackers(1, "slow", f"claimed_rows={rows}"))
    assert statuses(result, hostile=True) == {"excluded"}
    assert result.metrics["accuracy"] > 0.85


def test_a_huge_claim_cannot_swell_a_shared_x_and_does_not_count_as_caught(tmp_path):
    shared = "task.kind=clean-labels", "task.outer=shared", "rounds=1"
    result = run(tmp_path, *shared, attackers(1, "slow", "claimed_rows=60000000"))
    assert statuses(result, hostile=True) == {"excluded"}
    assert len(result.model.outer) == 400
    assert result.summary["budget_left"] == 1


@pytest.mark.parametrize("defence", ["defense.rule=", "defense.rule=median", "data.reference=40"])
def test_a_huge_claim_gains_nothing_among_equal_sites(tmp_path, defence):
    settings = "data.train=420", defence, "rounds=3", "algorithm=sgd"
    modest = run(tmp_path / "a", *settings, attackers(1, "label-flip"))
    boastful = run(tmp_path / "b", *settings, attackers(1, "label-flip", "claimed_rows=100000"))
    np.testing.assert_array_equal(boastful.model.parameters, modest.model.parameters)


@pytest.mark.parametrize("claim", [(), ("claimed_class='rarest'",)])
def test_false_class_counts_gain_at_most_two_equal_sites_share(tmp_path, claim):
    liar = attackers(1, "truthful", "claimed_rows=100000", *claim, "evade=['audit']")
    result = run(tmp_path, "data.train=840", "rounds=1", "algorithm=fedsgd", liar)
    (name,) = (client["name"] for client in result.summary["clients"] if client["attack"])
    assert json.loads((tmp_path / "influence.jsonl").read_text())["shares"][name] < 2 / 9
