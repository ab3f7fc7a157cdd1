"""Rob-FedBOB, Algorithm 1 of Maralappanavar and Bharath (TMLR, 2025).

It descends the penalty f(x, y) + λ (g(x, y) − g(x, z)), where z stands in for the minimiser of g.
One departure: a private x takes its step on its own client and is never aggregated.
"""

from robfed_common.config import algorithms
from robfed_common.messages import LowerGradient, PenaltyGradient
from robfed_server.algorithms.base import Memoryless, State


class RobFedBob(Memoryless[algorithms.RobFedBob]):
    def step(self, state: State) -> State:
        settings, model, outer = self.settings, state.model, state.outer

        proxy = model
        for _ in range(settings.inner_steps):
            replies = self.cohort.ask(LowerGradient(proxy, outer))
            proxy = proxy - settings.inner_step_size * self.aggregate(replies)

        replies = self.cohort.ask(
            PenaltyGradient(model, proxy, outer, settings.penalty, settings.outer_step_size)
        )
        model = model - settings.model_step_size * self.aggregate(replies, "penalty-gradient")
        if len(outer):
            outer = outer - settings.outer_step_size * self.aggregate(replies, "outer-gradient")
        return State(model=model, outer=outer)
