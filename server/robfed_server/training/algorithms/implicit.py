"""A Hessian-based bilevel baseline: implicit differentiation, robustly aggregated throughout.

The hypergradient is ∇x f − ∇xy g · v, where v solves ∇yy g · v = ∇y f. Robust products are not
linear in v, which conjugate gradients would need, so v is found by Richardson iteration, starting
from that of the round before.
"""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.training.operations.bilevel import ImplicitGradient
from robfed_common.training.operations.curvature import HessianProduct
from robfed_common.training.operations.first_order import LowerGradient, UpperGradient
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import ImplicitSettings


@dataclass(frozen=True, kw_only=True)
class ImplicitState(State):
    solution: Vector


class Implicit(Algorithm[ImplicitSettings, ImplicitState]):
    """A bilevel algorithm that finds the hypergradient by implicit differentiation."""

    def start(self, model: Vector, outer: Vector) -> ImplicitState:
        return ImplicitState(model=model, outer=outer, solution=np.zeros_like(model))

    def step(self, state: ImplicitState) -> ImplicitState:
        settings = self.settings
        model, outer, solution = state.model, state.outer, state.solution

        for _ in range(settings.inner_steps):
            gradient = self.federation.aggregate(LowerGradient(model, outer))
            model = model - settings.inner_step_size * gradient

        target = self.federation.aggregate(UpperGradient(model, outer))
        for _ in range(settings.solver_steps):
            product = self.federation.aggregate(HessianProduct(model, outer, solution))
            solution = solution - settings.solver_step_size * (product - target)

        request = ImplicitGradient(model, outer, solution, settings.outer_step_size)
        aggregates = self.federation.ask(request)
        if len(outer):
            outer = outer - settings.outer_step_size * aggregates.of()
        return ImplicitState(model=model, outer=outer, solution=solution)
