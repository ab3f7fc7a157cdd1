"""Against scikit-learn on the pooled rows, and against dense Newton steps."""

import numpy as np
import pytest

from support.logistic import L2, federate, pooled_optimum, with_ones
from support.small import run

UNEQUAL = np.split(np.arange(600), [50, 200])


@pytest.mark.parametrize(("algorithm", "error"), [("newton", 1e-6), ("accelerated", 1e-2)])
@pytest.mark.parametrize("one_class_sites", [False, True])
def test_defaults_reach_the_pooled_optimum(tmp_path, rows, algorithm, error, one_class_sites):
    hands = [rows[1] == 0, rows[1] == 1] if one_class_sites else UNEQUAL
    model, result = federate(tmp_path, rows, hands, f"algorithm={algorithm}")
    assert result.summary["converged"]
    np.testing.assert_allclose(model, pooled_optimum(*rows), atol=error)


def test_a_fednd_round_is_the_weighted_mean_of_dense_newton_steps(tmp_path, rows):
    algorithm = 'algorithm={kind="fednd", damping=0.1, cg_tolerance=1e-12}'
    model, _ = federate(tmp_path, rows, UNEQUAL, algorithm, "rounds=1")
    expected = np.zeros(5)
    for hand in UNEQUAL:
        features, labels = with_ones(rows[0][hand]), rows[1][hand]
        hessian = features.T @ features / (4 * len(hand)) + (L2 + 0.1) * np.eye(5)
        gradient = features.T @ (0.5 - labels) / len(hand)
        expected -= len(hand) / 600 * np.linalg.solve(hessian, gradient)
    np.testing.assert_allclose(model, expected, atol=1e-9)


def test_a_fedsgd_round_is_a_pooled_gradient_step(tmp_path, rows):
    model, _ = federate(tmp_path, rows, UNEQUAL, "algorithm=fedsgd", "rounds=1")
    np.testing.assert_allclose(model, -0.5 * with_ones(rows[0]).T @ (0.5 - rows[1]) / 600)


@pytest.mark.parametrize("algorithm", ["fednd", "accelerated"])
def test_a_network_learns_despite_negative_curvature(tmp_path, algorithm):
    network = "task.model=mlp", "task.hidden=16", "clients.count=2", f"algorithm={algorithm}"
    assert run(tmp_path, *network, "rounds=20").metrics["accuracy"] > 0.9


def test_a_one_class_site_trains_and_its_auc_is_null(tmp_path, rows):
    hands = [rows[1] == 0, rows[1] == 1]
    _, result = federate(tmp_path, rows, hands, "data.test_fraction=0.2")
    assert result.metrics["auc"] > 0.75
    assert [client["metrics"]["auc"] for client in result.summary["clients"]] == [None, None]
    assert "NaN" not in (result.folder / "summary.json").read_text()


@pytest.mark.parametrize("algorithm", ["newton", "accelerated"])
def test_step_sizes_under_the_mean_heed_a_steep_site(tmp_path, rows, algorithm):
    features, labels = rows[0] * np.repeat([10, 1], [100, 500])[:, None], rows[1]
    mean = "defense.rule=mean", f"algorithm={algorithm}"
    fixed = "data.scales={x0=[0, 1], x1=[0, 1], x2=[0, 1], x3=[0, 1]}"
    model, _ = federate(tmp_path, (features, labels), np.split(np.arange(600), 6), *mean, fixed)
    np.testing.assert_allclose(model, pooled_optimum(features, labels), atol=0.02)


@pytest.mark.parametrize("algorithm", ["newton", "accelerated"])
@pytest.mark.parametrize("separates", [False, True])
def test_a_fit_that_separates_has_not_converged(tmp_path, algorithm, separates):
    random = np.random.default_rng(0)
    features = random.normal(size=(600, 2))
    labels = (features[:, 0] + random.logistic(size=600) > 0).astype(int)
    marker = (np.arange(600) % 9 == 0) & (labels == 1 if separates else True)
    marked = np.column_stack([features, marker]), labels
    _, result = federate(tmp_path, marked, UNEQUAL, f"algorithm={algorithm}", "task.l2=0")
    assert result.summary["converged"] != separates
    assert ("task.l2" in (result.summary["not_converged"] or "")) == separates


def test_a_fit_that_stalls_has_not_converged(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(
        "robfed_server.training.algorithms.newton.Newton._step_size", lambda *_: 0.0
    )
    _, result = federate(tmp_path, rows, UNEQUAL, "algorithm=newton")
    assert not result.summary["converged"]
    assert "stalled" in result.summary["not_converged"]
