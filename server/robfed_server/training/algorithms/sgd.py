"""Minibatch SGD with momentum at the clients. With several local steps, it is FedAvg."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.training.operations.local_steps import MOMENTUM, STATISTICS, LocalSteps
from robfed_server.trainer.optimisers import FedAdam
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import SgdSettings

# Each schedule maps the share of the rounds that have passed to a factor on the step size.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda passed: 1.0,
    "cosine": lambda passed: (1 + math.cos(math.pi * passed)) / 2,
    "linear-end": lambda passed: min(1.0, 4 * (1 - passed)),
}

# FedAdam's β₁ and τ. A round of local steps has little noise left to average away, and moves most
# weights by far less than the usual τ.
ADAM_MOMENTUM, ADAM_ADAPTIVITY = 0.7, 1e-5


def aged(momentum: float, sampled_share: float) -> float:
    """Returns the momentum's decay between two rounds in which a client is sampled.

    A client's momentum also ages in the rounds that it sits out.
    """
    return math.pow(momentum, 1 / sampled_share)


@dataclass(frozen=True, kw_only=True)
class SgdState(State):
    rounds: int = 0
    adam: Arrays = field(default_factory=dict)


class Sgd(Algorithm[SgdSettings, SgdState]):
    """Minibatch SGD, in which each client takes local steps and sends its momentum."""

    def start(self, model: Vector, outer: Vector) -> SgdState:
        return SgdState(model=model, outer=outer)

    def step(self, state: SgdState) -> SgdState:
        settings, steps = self.settings, self.settings.local_steps
        step_size = settings.step_size * SCHEDULES[settings.schedule](state.rounds / self.rounds)
        decay = aged(settings.momentum, self.federation.sampled_share)
        request = LocalSteps(state.model, steps, step_size, decay, settings.proximal)
        aggregates = self.federation.ask(request)
        momentum = aggregates.of(MOMENTUM)
        move, adam = steps * step_size * momentum, state.adam
        if settings.adam_step_size:
            move, adam = self._adam(step_size / settings.step_size).step(move, adam)
        model = state.model[: len(momentum)] - move
        if self.context.dimensions.statistics:
            statistics = self.context.problem.valid_statistics(aggregates.of(STATISTICS))
            model = np.append(model, statistics.astype(model.dtype))
        return SgdState(model=model, outer=state.outer, rounds=state.rounds + 1, adam=adam)

    def _adam(self, factor: float) -> FedAdam:
        size = factor * (self.settings.adam_step_size or 0)
        return FedAdam(step_size=size, momentum=ADAM_MOMENTUM, adaptivity=ADAM_ADAPTIVITY)
