"""The default for large or non-convex single-level models: momentum with measured step sizes."""

from dataclasses import replace

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.training.preconditioner import NO_AXES, Preconditioner
from robfed_server.training.algorithms.base import Algorithm
from robfed_server.training.algorithms.momentum import (
    Curvature,
    MomentumState,
    Nesterov,
    from_moments,
)
from robfed_server.training.algorithms.settings import PERIOD, AcceleratedSettings

# A lie can hide in the sites' sampling noise and pull where the loss is flat, and long steps follow
# it. So under a robust rule second moments serve only for the first rounds, and only where a
# typical site has enough rows for each parameter to keep that noise small.
LONG_STEPS, ROWS_PER_PARAMETER = 12, 0.25


class Accelerated(Algorithm[AcceleratedSettings, MomentumState]):
    """Nesterov's accelerated gradient descent, with a preconditioner."""

    def start(self, model: Vector, outer: Vector) -> MomentumState:
        nesterov, ones = Nesterov.at(model), np.ones_like(model)
        return MomentumState(model=model, outer=outer, nesterov=nesterov, scales=ones)

    def step(self, state: MomentumState) -> MomentumState:
        state = self._measure_curvature(state)
        federation, nesterov, outer = self.federation, state.nesterov, state.outer
        preconditioner = state.preconditioner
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
            rounds=state.rounds + 1,
            converged=norm(gradient) <= self.settings.tolerance,
        )

    def fault(self, state: MomentumState) -> str | None:
        return self._separation(state.nesterov.lookahead - state.nesterov.iterate)

    def _measure_curvature(self, state: MomentumState) -> MomentumState:
        """Renews the preconditioner and the step size, in the rounds where they are due."""
        federation, nesterov = self.federation, state.nesterov
        if not state.rounds and (found := self._from_moments(state.model)):
            nesterov = replace(nesterov, step_size=1.0)
            return replace(state, nesterov=nesterov, scales=found.scales, axes=found.axes)
        curvature = Curvature(federation, state.outer, 0)
        if not state.preconditioner.is_diagonal:
            if federation.is_plain_mean or state.rounds < LONG_STEPS:
                return state
            nesterov = Nesterov.at(nesterov.iterate)
        elif state.rounds and not self._is_step_size_due(state.rounds):
            return state
        if not nesterov.step_size:
            state = replace(state, scales=curvature.scales(nesterov.iterate), axes=NO_AXES)
        return replace(state, nesterov=curvature.with_step_size(nesterov, state.scales))

    def _from_moments(self, model: Vector) -> Preconditioner | None:
        federation = self.federation
        is_quiet = federation.typical_rows() >= ROWS_PER_PARAMETER * len(model)
        is_safe = is_quiet or federation.is_plain_mean
        return from_moments(federation, self.context, model) if is_safe else None

    def _is_step_size_due(self, rounds: int) -> bool:
        """Returns whether to measure the step size again in this round.

        A convex loss settles, so the gaps between measurements double. A network's curvature may
        grow at any time, so it is measured in every period.
        """
        periods, rest = divmod(rounds, PERIOD)
        return not rest and (self.context.problem.convexity is None or periods.bit_count() <= 1)
