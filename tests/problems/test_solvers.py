import numpy as np
import pytest

from robfed_common.training.problems.solvers import conjugate_gradients, largest_eigenvalue


def solve(matrix, target, damping=0.0):
    return conjugate_gradients(matrix.dot, target, damping=damping, iterations=200, tolerance=1e-12)


def symmetric(eigenvalues, seed=0):
    axes, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(eigenvalues),) * 2))
    return axes * eigenvalues @ axes.T


@pytest.mark.parametrize("damping", [0, 0.3])
def test_conjugate_gradients_agree_with_a_dense_solve(damping):
    matrix, target = symmetric(np.logspace(-3, 1, 20)), np.arange(20.0)
    expected = np.linalg.solve(matrix + damping * np.eye(20), target)
    np.testing.assert_allclose(solve(matrix, target, damping), expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_negative_curvature_still_gives_a_way_downhill(seed):
    matrix = symmetric(np.linspace(-2, 3, 9) + 0.1, seed)
    target = np.random.default_rng(seed).normal(size=9)
    assert solve(matrix, target) @ target > 0


def test_a_zero_target_gives_zero():
    assert not solve(np.eye(3), np.zeros(3)).any()


def test_the_largest_eigenvalue_is_largest_in_size():
    top = largest_eigenvalue(symmetric([1.0, 2, -5]).dot, np.ones(3), iterations=40)
    assert top == pytest.approx(5)
