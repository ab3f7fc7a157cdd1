import numpy as np
import pytest

import robfed
from support import quadratic
from support.quadratic import BEST_OUTER
from support.small import attackers, run, statuses

QUADRATIC = (
    f'task={{kind="custom", factory="{quadratic.__file__}:Quadratic"}}',
    "data.train=100",
    "data.validation=10",
    "clients.count=1",
)
CLEANING = ("task.kind=clean-labels", "data.train=800", "data.validation=240")
CLEANING += ("data.label_noise=0.4",)


def error(result):
    return np.linalg.norm(result.model.outer - BEST_OUTER)


def test_rob_fedbob_approaches_the_closed_form_as_the_penalty_grows(tmp_path):
    errors = []
    for penalty in (1, 4, 16):
        step = 0.6 / (1 + 2 * penalty)
        settings = f"penalty={penalty}, model_step_size={step}, outer_step_size={step}"
        algorithm = f'algorithm={{kind="rob-fedbob", inner_step_size=0.6, {settings}}}'
        rounds = f"rounds={30 + 20 * penalty}"
        errors.append(error(run(tmp_path / str(penalty), *QUADRATIC, algorithm, rounds)))
    assert errors[0] > 2.5 * errors[1] > 2.5**2 * errors[2]
    assert errors[2] < 0.03 * np.linalg.norm(BEST_OUTER)


def test_the_implicit_baseline_finds_the_closed_form(tmp_path):
    algorithm = 'algorithm={kind="implicit", outer_step_size=0.5}'
    assert error(run(tmp_path, *QUADRATIC, algorithm, "rounds=40")) < 1e-4


def test_the_default_gets_close_to_the_closed_form_untuned(tmp_path):
    assert error(run(tmp_path, *QUADRATIC)) < 0.05 * np.linalg.norm(BEST_OUTER)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_default_finds_wrong_labels_and_stops_by_itself(tmp_path, model):
    result = run(tmp_path, *CLEANING, f"task.model={model}", attackers(1, "label-flip"))
    assert result.summary["converged"]
    assert result.metrics["accuracy"] > 0.92
    assert result.metrics["noise_f1"] > 0.9
    assert "excluded" not in statuses(result, hostile=False)


def test_row_weights_survive_a_median_only_when_they_are_private(tmp_path):
    steps = "inner_steps=2, inner_step_size=1.0, model_step_size=1.0, outer_step_size=3.0"
    algorithm = f'algorithm={{kind="rob-fedbob", {steps}}}'
    published = *CLEANING, algorithm, "clients.count=3", "defense.rule=median", "rounds=60"
    assert run(tmp_path / "private", *published).metrics["noise_auc"] > 0.75
    assert run(tmp_path / "shared", *published, "task.outer=shared").metrics["noise_auc"] == 0.5


def test_it_does_not_stop_before_a_late_refit(tmp_path):
    late = 'algorithm={kind="single-loop", refit_after=90, tolerance=1.0}'
    assert run(tmp_path, *CLEANING, "clients.count=1", late).summary["rounds"] == 110


def test_a_forgotten_outer_gradient_is_named(tmp_path):
    with pytest.raises(robfed.InputError, match="gives no outer_gradient"):
        run(tmp_path, QUADRATIC[0].replace(":Quadratic", ":Forgetful"), *QUADRATIC[1:])
