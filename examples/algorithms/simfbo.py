"""SimFBO (Yang, Xiao and Ji, 2023): sites move x, y and v at once, in one exchange a round.

v tracks the solution of ∇yy g · v = ∇y f, from which the hypergradient follows. Each site takes
the same number of local steps, and the coordinator's step sizes equal the sites'.
"""

import numpy as np

import robfed


class SimultaneousSteps(robfed.Request):
    reveals = "gradients and curvature of the loss on the training and the validation rows"
    replies = {"update": "step", "solution-update": "model", "outer-update": "outer"}
    model: np.ndarray
    solution: np.ndarray
    outer: np.ndarray
    steps: int
    step_size: float
    outer_step_size: float

    def answer(self, site):
        y, v, x = self.model, self.solution, self.outer
        for _ in range(self.steps):
            upper = site.upper(x, y)
            direct = 0 if upper.outer_gradient is None else upper.outer_gradient
            y, v, x = (
                y - self.step_size * site.lower(x, y).model_gradient,
                v - self.step_size * (site.hessian_product(x, y, v) - upper.model_gradient),
                x - self.outer_step_size * (direct - site.mixed_product(x, y, v)),
            )
            site.draw()
        return self.model - y, self.solution - v, self.outer - x


class SimFbo:
    def __init__(self, steps=3, step_size=0.5, outer_step_size=0.3, radius=10.0):
        self.steps, self.step_sizes, self.radius = steps, (step_size, outer_step_size), radius
        self.solution = None

    def step(self, run):
        v = 0 * run.model if self.solution is None else self.solution
        request = SimultaneousSteps(run.model, v, run.outer, self.steps, *self.step_sizes)
        in_model, in_solution, in_outer = run.ask(request)
        run.model, run.outer, v = run.model - in_model, run.outer - in_outer, v - in_solution
        self.solution = v * self.radius / max(np.linalg.norm(v), self.radius)
