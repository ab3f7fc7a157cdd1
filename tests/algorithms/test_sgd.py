"""Minibatch training: against PyTorch-style formulas written out here, and under attack."""

import numpy as np
import pytest
from scipy.special import expit

from robfed_client.state_store import StateStore
from robfed_common.errors import InputError
from support.logistic import L2, federate, pooled_optimum, with_ones
from support.small import attackers, run, statuses

HANDS = np.split(np.arange(600), [50, 200])


@pytest.mark.parametrize(
    ("momentum", "steps", "mu"), [(0, 1, 0), (0.9, 1, 0), (0, 3, 0), (0.5, 3, 0), (0, 3, 0.7)]
)
def test_whole_batches_give_fedavg_with_momentum_at_the_clients(
    tmp_path, rows, momentum, steps, mu
):
    features, labels = with_ones(rows[0]), rows[1]
    expected, kept = np.zeros(5), {}
    for _ in range(4):
        ends = []
        for site, hand in enumerate(HANDS):
            x, y, model = features[hand], labels[hand], expected
            for _ in range(steps):
                gradient = x.T @ (expit(x @ model) - y) / len(y) + L2 * model
                gradient += mu * (model - expected)
                kept[site] = momentum * kept.get(site, gradient) + (1 - momentum) * gradient
                model = model - 0.3 * kept[site]
            ends.append(model)
        expected = np.average(ends, axis=0, weights=list(map(len, HANDS)))

    keys = f"batch_size=600, step_size=0.3, momentum={momentum}, local_steps={steps}"
    keys += f", proximal={mu}"
    settings = f'algorithm={{kind="sgd", schedule="constant", {keys}}}', "rounds=4"
    assert federate(tmp_path, rows, HANDS, *settings)[0] == pytest.approx(expected, abs=1e-6)


def test_the_coordinator_can_take_adam_steps(tmp_path, rows):
    features, labels = with_ones(rows[0]), rows[1]
    expected, first, second = np.zeros(5), 0, 1e-10
    for _ in range(4):
        change = 0.3 * (features.T @ (expit(features @ expected) - labels) / 600 + L2 * expected)
        first, second = 0.7 * first + 0.3 * change, 0.99 * second + 0.01 * change**2
        expected = expected - 0.05 * first / (np.sqrt(second) + 1e-5)

    keys = "batch_size=600, step_size=0.3, momentum=0, adam_step_size=0.05"
    settings = f'algorithm={{kind="sgd", schedule="constant", {keys}}}', "rounds=4"
    assert federate(tmp_path, rows, HANDS, *settings)[0] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="adam_step_size rules that out"):
        run(tmp_path / "private", *settings, "privacy.epsilon=1")


def test_the_defaults_come_near_the_pooled_optimum(tmp_path, rows):
    model, _ = federate(tmp_path, rows, HANDS, "algorithm=sgd", "rounds=400")
    assert model == pytest.approx(pooled_optimum(*rows), abs=0.15)


@pytest.mark.parametrize("defense", ["defense.rule=mean", "seed=0", "data.reference=50"])
def test_liars_wreck_the_mean_alone_and_no_honest_client_is_blamed(tmp_path, defense):
    settings = "algorithm=sgd", "rounds=100", "task.model=mlp", "defense.max_byzantine=2"
    result = run(tmp_path, *settings, attackers(2, "bit-flip", "scale=5"), defense)
    if defense == "defense.rule=mean":
        assert result.metrics["accuracy"] < 0.3
    else:
        assert result.metrics["accuracy"] > 0.75
    assert "excluded" not in statuses(result, hostile=False)


def test_the_audit_is_off_since_minibatches_prove_nothing(tmp_path):
    result = run(tmp_path / "a", 'algorithm={kind="sgd", batch_size=1}', "rounds=40")
    assert statuses(result, hostile=False) <= {"ok", "different"}
    with pytest.raises(InputError, match="needs gradients of all the rows"):
        run(tmp_path / "b", "algorithm=sgd", "defense.audit=true")


def test_a_client_keeps_few_copies_of_its_momentum_and_those_that_a_resume_needs(tmp_path):
    store = StateStore(tmp_path, {}, write_ahead=True)
    for exchange in range(1, 41):
        store.before(exchange)
        store.thin(exchange, (exchange - 1) // 25 * 25)
        store.record(exchange, {"momentum": np.full(3, exchange)})
        assert len(list(tmp_path.iterdir())) <= 3
    assert store.before(26)["momentum"][0] == 25


CLEANING = 'task={kind="clean-labels", model="mlp"}', "clients.count=2", "data.label_noise=0.4"


def test_minibatches_find_wrong_labels_with_a_network(tmp_path):
    algorithm = 'algorithm={kind="single-loop", batch_size=60}', "rounds=120"
    result = run(tmp_path, *CLEANING, "data.train=600", "data.validation=200", *algorithm)
    assert result.metrics["noise_auc"] > 0.9


def test_rob_fedbob_on_a_batch_of_all_rows_is_the_published_one(tmp_path):
    common = *CLEANING, "data.validation=100", "task.dtype=float64", "rounds=3"
    whole, every, some = (
        run(tmp_path / str(at), *common, f'algorithm={{kind="rob-fedbob"{key}}}').model.parameters
        for at, key in enumerate(["", ", batch_size=400", ", batch_size=40"])
    )
    assert every == pytest.approx(whole)
    assert 1e-3 < np.linalg.norm(some - whole) / np.linalg.norm(whole) < 0.5
