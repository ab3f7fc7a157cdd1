"""FedND: each client sends its own Newton direction, found by conjugate gradients."""

from dataclasses import replace

from robfed_common.config import algorithms
from robfed_common.messages import NewtonDirection
from robfed_server.algorithms.base import Memoryless, State


class FedNd(Memoryless[algorithms.FedNd]):
    def step(self, state: State) -> State:
        settings = self.settings
        request = NewtonDirection(
            state.model,
            target=state.model[:0],
            damping=settings.damping,
            iterations=settings.cg_iterations,
            tolerance=settings.cg_tolerance,
        )
        direction = self.aggregate(self.cohort.ask(request))
        return replace(state, model=state.model - settings.step_size * direction)
