"""Every derivative of every built-in problem, against central differences."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from robfed_common.data.rows import Rows
from robfed_common.training import settings as tasks
from robfed_common.training.problems.base import Setup, outer_gradient

ROWS, FEATURES = 12, 4
TASKS = {
    "classify": tasks.ClassifySettings,
    "private weights": tasks.CleanLabelsSettings,
    "shared weights": lambda **settings: tasks.CleanLabelsSettings(outer="shared", **settings),
    "regularization": tasks.LearnRegularizationSettings,
}


def derivative(function, point, step=1e-5):
    """The gradient of a number, or the transposed Jacobian of a vector."""
    moves = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in moves])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("network", ["linear", "mlp"])
@pytest.mark.parametrize(("classes", "layout"), [(2, np.asarray), (3, np.asarray), (3, csr_array)])
def test_derivatives(task, network, classes, layout):
    random = np.random.default_rng(0)
    settings = TASKS[task](model=network, hidden=3, l2=0.1)
    problem = settings.build(Setup(FEATURES, classes, np.dtype(float)))
    slots = np.arange(3, 3 + ROWS) if task == "shared weights" else None
    features = layout(random.normal(size=(ROWS, FEATURES)))
    rows = Rows(features, random.integers(classes, size=ROWS), slots)
    x = random.normal(size=len(problem.initial_outer(ROWS if slots is None else 20)))
    y, direction = random.normal(size=(2, len(problem.initial_model())))

    def agree(analytic, numeric):
        np.testing.assert_allclose(analytic, numeric, rtol=1e-6, atol=1e-8)

    levels = [(problem.lower, problem.hessian), (problem.upper, problem.upper_hessian)]
    for level, hessian in levels[: 1 + problem.is_bilevel]:
        here = level(x, y, rows)
        agree(here.model_gradient, derivative(lambda y, f=level: f(x, y, rows).loss, y))
        agree(outer_gradient(here, x), derivative(lambda x, f=level: f(x, y, rows).loss, x))
        dense = derivative(lambda y, f=level: f(x, y, rows).model_gradient, y)
        agree(hessian(x, y, rows)(direction), dense @ direction)
    if problem.is_bilevel:
        mixed = derivative(lambda x: problem.lower(x, y, rows).model_gradient, x)
        agree(problem.mixed_product(x, y, direction, rows), mixed @ direction)
