import numpy as np
import pytest

import robfed
from robfed_common.settings.plugins import load_function


@pytest.mark.parametrize(
    "name", ["hinge.py:SquaredHinge", "ridge.py:Ridge", "row_weights.py:RowWeights"]
)
def test_the_examples_pass(examples, name):
    assert max(robfed.check_gradients(load_function(f"{examples}/{name}")).values()) < 1e-6


def nudged(gradient):
    """Wrong by a hundredth, in one place."""
    return gradient * np.where(np.arange(len(gradient)) == 2, 1.01, 1)


def in_place(value, model):
    model[0] = 0
    return value


SLIPS = {
    r"0\.0001: lower\.model_gradient": lambda v, y: v._replace(model_gradient=nudged(v[1])),
    r"0\.0001: lower\.outer_gradient": lambda v, y: v._replace(outer_gradient=None),
    r"outer_gradient \(nan": lambda v, y: v._replace(outer_gradient=v[2] * np.nan),
    r"has shape \(5, 3\)": lambda v, y: v._replace(model_gradient=v[1].reshape(5, 3)),
    "at random": lambda v, y: v._replace(loss=v.loss + np.random.default_rng().random()),
    r"robfed\.Value": lambda v, y: tuple(v),
    "in place": in_place,
}


@pytest.fixture
def ridge(examples):
    return load_function(f"{examples}/ridge.py:Ridge")


@pytest.mark.parametrize("message", SLIPS)
def test_a_slip_in_the_lower_level_is_named(ridge, message):
    class Slipped(ridge):
        def lower(self, outer, model, rows):
            return SLIPS[message](super().lower(outer, model, rows), model)

    with pytest.raises(robfed.InputError, match=message):
        robfed.check_gradients(Slipped)


@pytest.mark.parametrize(
    ("member", "wrong", "message"),
    [
        ("hessian", lambda *_: lambda direction: direction, ": hessian"),
        ("upper_hessian", lambda *_: lambda direction: direction, ": upper_hessian"),
        ("mixed_product", lambda self, outer, *_, **__: outer, ": mixed_product"),
        ("convexity", 10.0, "convexity = 10 is false"),
        ("predict", lambda self, model, features: features, "predict has shape"),
        ("initial_model", lambda self: np.zeros((5, 3)), "initial_model has shape"),
    ],
)
def test_a_wrong_optional_member_is_named(ridge, member, wrong, message):
    with pytest.raises(robfed.InputError, match=message):
        robfed.check_gradients(type("Slipped", (ridge,), {member: wrong}))
