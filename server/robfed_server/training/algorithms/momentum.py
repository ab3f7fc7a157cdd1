"""Nesterov's momentum with adaptive restarts, and step sizes that the clients measure."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.training.operations.curvature import Sensitivity, Smoothness
from robfed_server.federation.federation import Federation
from robfed_server.stateful import Stored

# Momentum is k / (k + 3) after k steps. It would accumulate the bias of a robust rule, so under
# such a rule it stops at 27 / 30 = 0.9.
MAX_MOMENTUM_STEPS = 27

# Keeps the ratio of any two coordinates' step sizes under 1,000.
LEAST_SENSITIVITY = 1e-3


@dataclass(frozen=True, kw_only=True)
class Nesterov(Stored):
    """The state of Nesterov's momentum.

    The next gradient is taken at `lookahead`. `steps` counts the steps since the last restart.
    """

    iterate: Vector
    lookahead: Vector
    steps: int = 0
    step_size: float = 0.0

    @classmethod
    def at(cls, iterate: Vector) -> Self:
        """Returns a state at `iterate`, with no momentum yet."""
        return cls(iterate=iterate, lookahead=iterate)

    def advance(self, gradient: Vector, preconditioner: Vector, *, is_exact: bool) -> Self:
        """Takes one step, and returns the new state.

        The momentum restarts when the step leads uphill, but only if the gradient is exact. Any
        other gradient may be shaped by a lie.
        """
        iterate = self.lookahead - self.step_size * preconditioner**2 * gradient
        move = iterate - self.iterate
        if is_exact:
            steps = 0 if gradient @ move > 0 else self.steps + 1
        else:
            steps = min(self.steps + 1, MAX_MOMENTUM_STEPS)
        lookahead = iterate + steps / (steps + 3) * move
        return replace(self, iterate=iterate, lookahead=lookahead, steps=steps)


@dataclass(frozen=True)
class Curvature:
    """An estimator of the curvature of f + penalty · g, or of g alone if the penalty is 0.

    Each estimate takes one exchange.
    """

    federation: Federation
    outer: Vector
    penalty: float

    def preconditioner(self, model: Vector) -> Vector:
        """Returns the square root of a diagonal preconditioner.

        It gives longer steps where the loss is flat, as for the weights of rare words.
        """
        norms = self.federation.aggregate(Sensitivity(model, self.outer, self.penalty))
        return np.asarray((1 + norms / (norms.max() or 1) / LEAST_SENSITIVITY) ** -0.5)

    def with_step_size(self, nesterov: Nesterov, preconditioner: Vector) -> Nesterov:
        """Sets the step size to 1 / L, where L is the smoothness at the lookahead point."""
        request = Smoothness(nesterov.lookahead, self.outer, self.penalty, preconditioner)
        (smoothness,) = self.federation.aggregate(request)
        return replace(nesterov, step_size=1 / (float(smoothness) or 1))
