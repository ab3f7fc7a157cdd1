"""Plug-in algorithms that need no code at the sites."""

import numpy as np


class Implicit:
    """The built-in algorithm `implicit`, with one step for each inner problem."""

    def __init__(self):
        self.solution = None

    def step(self, run):
        solution = np.zeros_like(run.model) if self.solution is None else self.solution
        run.model -= 0.5 * run.gradient(run.model)
        target = run.upper_gradient(run.model)
        self.solution = solution - 0.25 * (run.hessian_product(run.model, solution) - target)
        run.outer -= run.outer_gradient(run.model, self.solution)
        return run.round == 4


class Misshapen:
    def step(self, run):
        run.gradient(run.model[1:])
