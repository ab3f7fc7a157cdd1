"""SCAFFOLD (Karimireddy et al., 2020), with its option I for the control variates."""

import numpy as np

import robfed


class CorrectedSteps(robfed.Request):
    reveals = "gradients of the loss on the training rows"
    replies = {"update": "step", "control": "step"}
    model: np.ndarray
    outer: np.ndarray
    control: np.ndarray
    steps: int
    step_size: float

    def answer(self, site):
        model, correction = self.model, self.control - site.state.get("control", 0)
        site.state["control"] = site.lower(self.outer, model).model_gradient
        for _ in range(self.steps):
            gradient = site.lower(self.outer, model).model_gradient
            model = model - self.step_size * (gradient + correction)
            site.draw()
        return self.model - model, site.state["control"]


class Scaffold:
    def __init__(self, steps=5, step_size=0.2):
        self.steps, self.step_size, self.control = steps, step_size, None

    def step(self, run):
        control = 0 * run.model if self.control is None else self.control
        request = CorrectedSteps(run.model, run.outer, control, self.steps, self.step_size)
        update, self.control = run.ask(request)
        run.model = run.model - update
