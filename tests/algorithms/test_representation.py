"""Hyper-representation, where x is a layer of small weights and predictions depend on it."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import robfed
from robfed.config.loading import load_config
from robfed_common.training.context import ProblemPredictor
from robfed_common.training.settings import LearnRepresentationSettings

QUIET = "output.report=false", "output.evaluate_every=1000"


def run(out, *overrides):
    config = load_config("digits-representation", [*QUIET, *overrides])
    return robfed.run(config, out=out, transport="memory")


def test_its_derivatives():
    errors = robfed.check_gradients(LearnRepresentationSettings(hidden=4).build)
    assert "upper.outer_gradient" in errors


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", '{kind="rob-fedbob",inner_steps=3}'])
def test_the_learned_layer_beats_the_initial_one_under_attack(tmp_path, algorithm):
    result = run(tmp_path, f"algorithm={algorithm}", "rounds=100")
    fixed_layer = result.summary["baselines"]["pooled training rows"]["accuracy"]
    assert result.metrics["accuracy"] > max(0.87, fixed_layer + 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["auto", "single-loop"])
def test_the_default_finds_its_own_outer_step(tmp_path, algorithm):
    """With steps of 0.2 throughout, this ends at chance."""
    pytest.importorskip("torch")
    factory = Path(__file__).parents[1] / "support/torch_problems.py:Representation"
    task = f"task={{kind='custom',factory='{factory}'}}"
    clients = "clients={count=2}", "output.baselines=false"
    result = run(tmp_path, task, *clients, f"algorithm={algorithm}", "rounds=60")
    pixels, digits = load_digits(return_X_y=True)
    head, hidden = (
        result.model.parameters,
        np.tanh(pixels / 16 @ result.model.outer.reshape(-1, 16)),
    )
    by_hand = (hidden @ head[:160].reshape(10, 16).T + head[160:]).argmax(axis=1)
    assert np.mean(by_hand == digits) > 0.9
    assert np.array_equal(result.model.predict(pixels / 16), by_hand)


def test_predict_is_given_x_where_it_asks_for_it():
    class Plain(robfed.Problem):
        initial_model = lower = None

        def predict(self, model, features):
            return model, features

    class First(Plain):
        def predict(self, outer, model, features):
            return outer, model, features

    class Private(First):
        private_outer = True

    assert Plain().predict_at("x", "y", "rows") == ("y", "rows")
    assert First().predict_at("x", "y", "rows") == ("x", "y", "rows")
    with pytest.raises(robfed.InputError, match="a private x stays at its site"):
        ProblemPredictor(Private(), None, "float64")
