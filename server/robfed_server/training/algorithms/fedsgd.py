"""FedSGD: each client sends its gradient."""

from dataclasses import replace

from robfed_common.training.operations.first_order import LowerGradient
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import FedSgdSettings


class FedSgd(Algorithm[FedSgdSettings, State]):
    """The FedSGD algorithm, which steps along the aggregate of the clients' gradients."""

    def step(self, state: State) -> State:
        gradient = self.federation.aggregate(LowerGradient(state.model, state.outer))
        return replace(state, model=state.model - self.settings.step_size * gradient)
