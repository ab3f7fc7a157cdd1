from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from robfed_common.training.operations.first_order import GRADIENT, LowerGradient
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer
from robfed_server.defense.audit import Audit
from robfed_server.federation.replies import Replies
from support.small import BASE, attackers, run, statuses

L2 = 1e-3  # the default


@pytest.mark.parametrize("attack", [["bit-flip"], ["bit-flip", "scale=1e20"], ["ipm"]])
def test_a_liar_is_excluded_with_a_proof_that_anyone_can_check(tmp_path, attack):
    result = run(tmp_path, "rounds=4", "defense.max_byzantine=2", attackers(2, *attack))
    assert statuses(result, hostile=True) == {"excluded"}
    assert statuses(result, hostile=False) <= {"ok", "suspected"}
    liar = next(client for client in result.summary["clients"] if client["attack"])
    with np.load(tmp_path / "evidence" / f"{liar['name']}.npz") as proof:
        (move,), (change,) = np.diff(proof["points"], axis=0), np.diff(proof["gradients"], axis=0)
    assert change @ move < L2 * move @ move


def test_catching_every_liar_restores_the_honest_sites_result(tmp_path):
    sorted_sites = "data.partition=sorted", "task.l2=0.05", "task.dtype=float64"
    attack = "defense.max_byzantine=2", attackers(2, "bit-flip", "scale=10.0")
    attacked = run(tmp_path / "a", *sorted_sites, *attack)
    alone = run(tmp_path / "b", *sorted_sites, "clients.count=6", "defense.max_byzantine=0")
    np.testing.assert_allclose(attacked.model.parameters, alone.model.parameters, atol=3e-3)


def test_an_uphill_newton_direction_is_proof_too(tmp_path):
    attack = attackers(1, "bit-flip", 'only=["direction"]')
    result = run(tmp_path, "algorithm=newton", "rounds=1", attack)
    assert [c["reason"] for c in result.summary["clients"] if c["status"] == "excluded"] == [
        "provably lied: its direction of exchange 3 leads uphill"
    ]


@pytest.mark.parametrize("attack", ["impostor", "label-flip", "mimic"])
def test_what_cannot_be_proved_is_not_excluded(tmp_path, attack):
    result = run(tmp_path, "rounds=15", "defense.max_byzantine=2", attackers(2, attack))
    assert statuses(result, hostile=True) == {"suspected"}


@pytest.mark.parametrize("setting", ["defense.rule=median", "task.model=mlp"])
def test_there_is_no_audit_under_a_named_rule_or_of_a_network(tmp_path, setting):
    result = run(tmp_path, setting, "rounds=4", attackers(1, "bit-flip"))
    assert "excluded" not in statuses(result, hostile=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("algorithm", ["newton", "accelerated", "single-loop"])
def test_rounding_near_the_optimum_convicts_no_honest_client(tmp_path, dtype, algorithm):
    task = "clean-labels" if algorithm == "single-loop" else "classify"
    settings = f'task={{kind="{task}", dtype="{dtype}", l2=1.0}}', "data.partition=sorted"
    restless = f'algorithm={{kind="{algorithm}", tolerance=0.0}}', "rounds=60", "clients.count=4"
    assert statuses(run(tmp_path, *settings, *restless), hostile=False) <= {"ok", "suspected"}


def test_one_huge_reply_buys_no_immunity():
    audit, points = Audit(0.1), np.eye(4, dtype=np.float32)
    caught = set()
    for exchange, (point, factor) in enumerate(zip(points, [1e25, -1, -1, -1], strict=True)):
        sent = {"a": point, "b": point, "liar": factor * point}
        parts = {name: {GRADIENT: gradient} for name, gradient in sent.items()}
        caught |= set(audit.examine(Replies(LowerGradient(point, point[:0]), exchange, parts)))
    assert caught == {"liar"}


def test_skipping_every_other_exchange_hides_no_lie():
    audit, caught = Audit(0.0), set()
    for exchange in range(3):
        point = np.array([float(exchange)])
        sent = {"a": point, "b": point} | ({} if exchange % 2 else {"liar": -point})
        parts = {name: {GRADIENT: gradient} for name, gradient in sent.items()}
        caught |= set(audit.examine(Replies(LowerGradient(point, point[:0]), exchange, parts)))
    assert caught == {"liar"}


def test_a_constant_push_is_caught_once_it_has_claimed_more_than_log_k():
    audit, caught = Audit(0.0, LinearStructure(Layer(1, 1), lambda outer: 0.0)), {}
    for exchange in range(12):
        point = np.array([float(exchange), 0.0])
        true = -np.array([1.0, 1.0]) / (1 + np.exp(point[0]))  # one row: x = 1, of class 1
        parts = {"honest": {GRADIENT: true}, "liar": {GRADIENT: np.array([-0.1, 0.0])}}
        for name in audit.examine(Replies(LowerGradient(point, point[:0]), exchange, parts)):
            caught.setdefault(name, exchange)
    assert caught == {"liar": np.ceil(np.log(2) / 0.1)}


def test_the_last_step_of_a_loss_bound_can_be_redone():
    audit = Audit(0.0, LinearStructure(Layer(1, 1), lambda outer: 0.0))
    for exchange in range(8):
        point = np.array([float(exchange), 0.0])
        parts = {"liar": {GRADIENT: np.array([-0.1, 0.0]) + 0.01 * point}}
        replies = Replies(LowerGradient(point, point[:0]), exchange, parts)
        proofs = audit.examine(replace(replies, ridge={GRADIENT: 0.01 * point}))
    figures, arrays = proofs["liar"].figures, proofs["liar"].arrays
    (move,) = np.diff(arrays["points"], axis=0)
    change = arrays["gradient"] @ move - figures["l2_term"] + figures["allowance"]
    assert figures["earlier_loss_bound"] + change == pytest.approx(np.log(2) - 0.7)


def test_a_site_whose_features_are_255_times_larger_is_not_convicted(tmp_path):
    features, labels = load_digits(return_X_y=True)
    for site in range(5):
        scale = 255 if site == 0 else 1
        np.savez(tmp_path / f"{site}.npz", X=scale * features[site::5] / 16, y=labels[site::5])
    sites = [{"name": f"s{site}", "file": str(tmp_path / f"{site}.npz")} for site in range(5)]
    base = BASE | {"data": {}, "clients": {"sites": sites}, "task": {"dtype": "float32"}}
    assert "excluded" not in statuses(run(tmp_path / "run", base=base), hostile=False)
