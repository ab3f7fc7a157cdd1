"""FedSGD: each client sends its gradient."""

from dataclasses import replace

from robfed_common.config import algorithms
from robfed_common.messages import LowerGradient
from robfed_server.algorithms.base import Memoryless, State


class FedSgd(Memoryless[algorithms.FedSgd]):
    def step(self, state: State) -> State:
        gradient = self.aggregate(self.cohort.ask(LowerGradient(state.model, state.outer)))
        return replace(state, model=state.model - self.settings.step_size * gradient)
