"""g = ½ yᵀAy − xᵀy and f = ½ ‖y − goal‖² + ½ ρ‖x‖², so that y* = A⁻¹x."""

import numpy as np

import robfed

A, GOAL, RHO = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1.0, -2.0]), 0.5
INVERSE = np.linalg.inv(A)
BEST_OUTER = np.linalg.solve(INVERSE @ INVERSE + RHO * np.eye(2), INVERSE @ GOAL)


class Quadratic(robfed.Problem):
    def __init__(self, setup):
        pass

    def initial_model(self):
        return np.zeros(2)

    def initial_outer(self, rows):
        return np.zeros(2)

    def lower(self, x, y, train):
        return robfed.Value(y @ A @ y / 2 - x @ y, A @ y - x, -y)

    def upper(self, x, y, validation):
        return robfed.Value(((y - GOAL) @ (y - GOAL) + RHO * x @ x) / 2, y - GOAL, RHO * x)


class Forgetful(Quadratic):
    def lower(self, x, y, train):
        return robfed.Value(*super().lower(x, y, train)[:2])
