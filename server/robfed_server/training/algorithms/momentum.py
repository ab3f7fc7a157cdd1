"""Nesterov's momentum with adaptive restarts, and step sizes that the clients measure."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.training.context import TrainingContext
from robfed_common.training.operations.curvature import Sensitivity, Smoothness
from robfed_common.training.operations.moments import MAX_RANK, moments_request
from robfed_common.training.preconditioner import NO_AXES, Preconditioner
from robfed_server.federation.federation import Federation
from robfed_server.stateful import Stored
from robfed_server.training.algorithms.base import State

# Momentum is k / (k + 3) after k steps. It would accumulate the bias of a robust rule, so under
# such a rule it stops at 27 / 30 = 0.9. Second moments leave a problem that needs no more than 0.8.
MAX_MOMENTUM_STEPS, MAX_STEPS_WITH_AXES = 27, 12

# Keeps the ratio of any two coordinates' step sizes under 1,000.
LEAST_SENSITIVITY = 1e-3

# Under second moments, a step size of 1 suits the zero model. From there it grows in each round,
# but stays under MARGIN / L for the L that the last two gradients show. Lies and noise look like
# curvature once they outweigh the gradient, which is when shorter steps are wanted anyway.
GROWTH, MARGIN, STEP_SIZES = 1.05, 0.9, (1 / 64, 8.0)


@dataclass(frozen=True, kw_only=True)
class Nesterov(Stored):
    """The state of Nesterov's momentum.

    The next gradient is taken at `lookahead`. `steps` counts the steps since the last restart.
    `last_point` and `last_gradient` are empty unless the step size adapts.
    """

    iterate: Vector
    lookahead: Vector
    steps: int = 0
    step_size: float = 0.0
    last_point: Vector = field(default_factory=lambda: np.zeros(0))
    last_gradient: Vector = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def at(cls, iterate: Vector) -> Self:
        """Returns a state at `iterate`, with no momentum yet."""
        return cls(iterate=iterate, lookahead=iterate)

    def advance(self, gradient: Vector, preconditioner: Preconditioner, *, is_exact: bool) -> Self:
        """Takes one step, and returns the new state.

        The momentum restarts when the step leads uphill, but only if the gradient is exact. Any
        other gradient may be shaped by a lie.
        """
        state = self if preconditioner.is_diagonal else self._adapted(gradient, preconditioner)
        iterate = self.lookahead - preconditioner.step(gradient, state.step_size)
        move = iterate - self.iterate
        if is_exact:
            steps = 0 if gradient @ move > 0 else self.steps + 1
        else:
            most = MAX_MOMENTUM_STEPS if preconditioner.is_diagonal else MAX_STEPS_WITH_AXES
            steps = min(self.steps + 1, most)
        lookahead = iterate + steps / (steps + 3) * move
        return replace(state, iterate=iterate, lookahead=lookahead, steps=steps)

    def _adapted(self, gradient: Vector, preconditioner: Preconditioner) -> Self:
        """Fits the step size to the last two gradients (compare Malitsky and Mishchenko, 2020)."""
        size = self.step_size
        if len(self.last_point):
            change, move = gradient - self.last_gradient, self.lookahead - self.last_point
            slope = preconditioner.slope(change, move)
            size = float(np.clip(MARGIN / max(slope, MARGIN / (GROWTH * size)), *STEP_SIZES))
        return replace(self, step_size=size, last_point=self.lookahead, last_gradient=gradient)


@dataclass(frozen=True, kw_only=True)
class MomentumState(State):
    """The state of an algorithm that moves its model with momentum and a preconditioner."""

    nesterov: Nesterov
    scales: Vector
    axes: Matrix = field(default_factory=NO_AXES.copy)
    rounds: int = 0

    @property
    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.scales, self.axes)


def from_moments(
    federation: Federation, context: TrainingContext, model: Vector, rank: int = MAX_RANK
) -> Preconditioner | None:
    """Returns a preconditioner from the sites' second moments, if the run suits one.

    It has at most `rank` axes. It takes one exchange, and the step sizes then need no others.
    """
    request = moments_request(context, federation.size(), federation.typical_rows(), rank)
    if request is None or not federation.takes_moments:
        return None
    return federation.ask(request).preconditioner(model)


@dataclass(frozen=True)
class Curvature:
    """An estimator of the curvature of f + penalty · g, or of g alone if the penalty is 0.

    Each estimate takes one exchange.
    """

    federation: Federation
    outer: Vector
    penalty: float

    def scales(self, model: Vector) -> Vector:
        """Returns the square root of a diagonal preconditioner.

        It gives longer steps where the loss is flat, as for the weights of rare words.
        """
        norms = self.federation.aggregate(Sensitivity(model, self.outer, self.penalty))
        return np.asarray((1 + norms / (norms.max() or 1) / LEAST_SENSITIVITY) ** -0.5)

    def with_step_size(self, nesterov: Nesterov, scales: Vector) -> Nesterov:
        """Sets the step size to 1 / L, where L is the smoothness at the lookahead point."""
        request = Smoothness(nesterov.lookahead, self.outer, self.penalty, scales)
        (smoothness,) = self.federation.aggregate(request)
        return replace(nesterov, step_size=1 / (float(smoothness) or 1))
