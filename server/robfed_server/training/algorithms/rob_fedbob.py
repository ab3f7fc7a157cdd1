"""Rob-FedBOB, Algorithm 1 of Maralappanavar and Bharath (TMLR, 2025).

It descends the penalty f(x, y) + λ (g(x, y) − g(x, z)), where z stands in for the minimiser of g.
One departure: a private x takes its step on its own client and is never aggregated.
"""

from robfed_common.training.operations.bilevel import (
    OUTER_GRADIENT,
    PENALTY_GRADIENT,
    PenaltyGradient,
)
from robfed_common.training.operations.first_order import LowerGradient
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import RobFedBobSettings


class RobFedBob(Algorithm[RobFedBobSettings, State]):
    """The Rob-FedBOB algorithm, which solves for z and then steps y and x in each round."""

    def step(self, state: State) -> State:
        settings, model, outer = self.settings, state.model, state.outer

        proxy = model
        for _ in range(settings.inner_steps):
            gradient = self.federation.aggregate(LowerGradient(proxy, outer))
            proxy = proxy - settings.inner_step_size * gradient

        aggregates = self.federation.ask(
            PenaltyGradient(model, proxy, outer, settings.penalty, settings.outer_step_size)
        )
        model = model - settings.model_step_size * aggregates.of(PENALTY_GRADIENT)
        if len(outer):
            outer = outer - settings.outer_step_size * aggregates.of(OUTER_GRADIENT)
        return State(model=model, outer=outer)
