"""A Hessian-based bilevel baseline: implicit differentiation, robustly aggregated throughout.

The hypergradient is ∇x f − ∇xy g · v, where v solves ∇yy g · v = ∇y f. Robust products are not
linear in v, which conjugate gradients would need, so v is found by Richardson iteration, starting
from that of the round before.
"""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.config import algorithms
from robfed_common.messages import HessianProduct, ImplicitGradient, LowerGradient, UpperGradient
from robfed_server.algorithms.base import Algorithm, State


@dataclass(frozen=True, kw_only=True)
class ImplicitState(State):
    solution: Vector


class Implicit(Algorithm[algorithms.Implicit, ImplicitState]):
    def start(self, model: Vector, outer: Vector) -> ImplicitState:
        return ImplicitState(model=model, outer=outer, solution=np.zeros_like(model))

    def step(self, state: ImplicitState) -> ImplicitState:
        settings, ask = self.settings, self.cohort.ask
        model, outer, solution = state.model, state.outer, state.solution

        for _ in range(settings.inner_steps):
            gradient = self.aggregate(ask(LowerGradient(model, outer)))
            model = model - settings.inner_step_size * gradient

        target = self.aggregate(ask(UpperGradient(model, outer)))
        for _ in range(settings.solver_steps):
            product = self.aggregate(ask(HessianProduct(model, outer, solution)))
            solution = solution - settings.solver_step_size * (product - target)

        replies = ask(ImplicitGradient(model, outer, solution, settings.outer_step_size))
        if len(outer):
            outer = outer - settings.outer_step_size * self.aggregate(replies)
        return ImplicitState(model=model, outer=outer, solution=solution)
