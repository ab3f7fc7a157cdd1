"""FedND: each client sends its own Newton direction, found by conjugate gradients."""

from dataclasses import replace

from robfed_common.training.operations.curvature import NewtonDirection
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import FedNdSettings


class FedNd(Algorithm[FedNdSettings, State]):
    """The FedND algorithm, which steps along the aggregate of the clients' Newton directions."""

    def step(self, state: State) -> State:
        settings = self.settings
        request = NewtonDirection(
            state.model,
            target=state.model[:0],
            damping=settings.damping,
            iterations=settings.cg_iterations,
            tolerance=settings.cg_tolerance,
        )
        direction = self.federation.aggregate(request)
        return replace(state, model=state.model - settings.step_size * direction)
