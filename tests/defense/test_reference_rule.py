"""FLTrust in a run, where the reference rows give it its vector."""

import numpy as np
import pytest

import robfed
from robfed.config.loading import load_config
from robfed_server.kit import CoordinatorKit, CoordinatorSettings
from support.small import BASE, attackers, run, sites

FLTRUST = "defense.rule=fltrust", "data.reference=100"


def test_a_step_is_the_one_worked_out_from_the_files(tmp_path):
    random = np.random.default_rng(0)
    features = random.normal(size=(4, 40, 3))
    labels = features[..., 0] * [[1], [1], [-1], [1]] + features[..., 1] / 2 > 0
    *listed, reference = sites(tmp_path, *zip(features, labels, strict=True))
    unscaled = {f"x{column}": [0, 1] for column in range(3)}
    data = {"reference": reference["file"], "scales": unscaled, "test_fraction": 0}
    base = BASE | {"data": data, "clients": {"sites": listed}, "rounds": 1}
    step = "algorithm={kind='fedsgd', step_size=1}"
    model = run(tmp_path / "out", step, "defense.rule=fltrust", base=base).model.parameters

    rows = np.dstack([features, np.ones((4, 40))])
    *steps, own = np.einsum("sr,srj->sj", labels - 0.5, rows) / 40
    units = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    trust = np.maximum(units @ own, 0)
    assert list(trust > 0) == [True, True, False]
    np.testing.assert_allclose(model, np.linalg.norm(own) * trust @ units / trust.sum())


@pytest.mark.parametrize("algorithm", ["auto", "sgd"])
def test_it_withstands_a_hostile_majority(tmp_path, algorithm):
    hostile = attackers(5, "bit-flip", "scale=100"), "defense.max_byzantine=5"
    result = run(tmp_path, *FLTRUST, *hostile, f"algorithm={algorithm}", "rounds=25")
    assert result.summary["defense"] == "fltrust"
    assert result.metrics["accuracy"] > 0.8


@pytest.mark.parametrize("algorithm", ["single-loop", "implicit"])
def test_it_serves_a_bilevel_task_while_an_attacker_rehearses_it(tmp_path, algorithm):
    task = "task=learn-regularization", f"algorithm={algorithm}", "rounds=1"
    result = run(tmp_path, *FLTRUST, *task, "defense.before=['nnm']", attackers(1, "optimized"))
    assert result.metrics["accuracy"] > 0.3


def test_it_is_refused_without_reference_rows():
    with pytest.raises(robfed.InputError, match=r"needs clean rows in data\.reference"):
        load_config(BASE, ["defense.rule=fltrust"])
    settings = CoordinatorSettings(host="localhost", plan=load_config(BASE, FLTRUST).plan())
    with pytest.raises(robfed.InputError, match="kit has none"):
        CoordinatorKit(settings)
