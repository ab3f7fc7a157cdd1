"""The default for large or non-convex single-level models: momentum with measured step sizes."""

from dataclasses import dataclass, replace

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.config import algorithms
from robfed_common.messages import LowerGradient
from robfed_server.algorithms.base import Algorithm, State
from robfed_server.algorithms.momentum import PERIOD, Runner, Surveyor


@dataclass(frozen=True, kw_only=True)
class AcceleratedState(State):
    runner: Runner
    scales: Vector
    rounds: int = 0


class Accelerated(Algorithm[algorithms.Accelerated, AcceleratedState]):
    def start(self, model: Vector, outer: Vector) -> AcceleratedState:
        runner, scales = Runner.at(model), np.ones_like(model)
        return AcceleratedState(model=model, outer=outer, runner=runner, scales=scales)

    def step(self, state: AcceleratedState) -> AcceleratedState:
        surveyor, runner, outer = Surveyor(self.cohort, self.aggregate), state.runner, state.outer
        scales = state.scales if state.rounds else surveyor.scales(state.model, outer, 0)
        if self._is_time_to_pace(state.rounds):
            runner = surveyor.paced(runner, outer, 0, scales)
        gradient = self.aggregate(
            self.cohort.ask(LowerGradient(runner.ahead, outer)), scales=scales
        )
        runner = runner.advance(gradient, scales, is_exact=self.aggregate.is_exact)
        return replace(
            state,
            model=runner.position,
            runner=runner,
            scales=scales,
            rounds=state.rounds + 1,
            converged=norm(gradient) <= self.settings.tolerance,
        )

    def _is_time_to_pace(self, rounds: int) -> bool:
        """A convex loss settles, so the gaps double. A network's curvature may grow at any time."""
        periods, rest = divmod(rounds, PERIOD)
        return not rest and (self.terms.problem.convexity is None or periods.bit_count() <= 1)
