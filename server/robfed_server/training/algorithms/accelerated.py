"""The default for large or non-convex single-level models: momentum with measured step sizes."""

from dataclasses import dataclass, replace

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.training.operations.first_order import LowerGradient
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.momentum import Curvature, Nesterov
from robfed_server.training.algorithms.settings import PERIOD, AcceleratedSettings


@dataclass(frozen=True, kw_only=True)
class AcceleratedState(State):
    nesterov: Nesterov
    preconditioner: Vector
    rounds: int = 0


class Accelerated(Algorithm[AcceleratedSettings, AcceleratedState]):
    """Nesterov's accelerated gradient descent, with a diagonal preconditioner."""

    def start(self, model: Vector, outer: Vector) -> AcceleratedState:
        nesterov, ones = Nesterov.at(model), np.ones_like(model)
        return AcceleratedState(model=model, outer=outer, nesterov=nesterov, preconditioner=ones)

    def step(self, state: AcceleratedState) -> AcceleratedState:
        federation, nesterov, outer = self.federation, state.nesterov, state.outer
        curvature, preconditioner = Curvature(federation, outer, 0), state.preconditioner
        if not state.rounds:
            preconditioner = curvature.preconditioner(state.model)
        if self._is_step_size_due(state.rounds):
            nesterov = curvature.with_step_size(nesterov, preconditioner)
        gradient = federation.aggregate(LowerGradient(nesterov.lookahead, outer), preconditioner)
        nesterov = nesterov.advance(gradient, preconditioner, is_exact=federation.is_plain_mean)
        model = nesterov.iterate
        if federation.averages_iterates and norm(gradient) > self.settings.tolerance:
            # Polynomial-decay averaging (Shamir and Zhang, 2013): round t weighs about t².
            model = state.model + 3 / (state.rounds + 3) * (model - state.model)
        return replace(
            state,
            model=model,
            nesterov=nesterov,
            preconditioner=preconditioner,
            rounds=state.rounds + 1,
            converged=norm(gradient) <= self.settings.tolerance,
        )

    def fault(self, state: AcceleratedState) -> str | None:
        return self._separation(state.nesterov.lookahead - state.nesterov.iterate)

    def _is_step_size_due(self, rounds: int) -> bool:
        """Returns whether to measure the step size again in this round.

        A convex loss settles, so the gaps between measurements double. A network's curvature may
        grow at any time, so it is measured in every period.
        """
        periods, rest = divmod(rounds, PERIOD)
        return not rest and (self.context.problem.convexity is None or periods.bit_count() <= 1)
