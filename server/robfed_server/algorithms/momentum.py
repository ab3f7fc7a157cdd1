"""Nesterov's momentum with restarts, and step sizes that the clients measure."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.messages import Sensitivity, Smoothness
from robfed_server.algorithms.base import Storable
from robfed_server.cohort import Cohort
from robfed_server.defense.aggregator import Aggregator

# Rounds between measurements of the step size, and between checks on progress.
PERIOD = 10

# Caps momentum at 0.9 under a robust rule, whose errors it would otherwise pile up.
LONGEST_STREAK = 27

# No coordinate's step is more than the inverse of this times another's.
LEAST_SENSITIVITY = 1e-3


@dataclass(frozen=True, kw_only=True)
class Runner(Storable):
    """An iterate at `position`, whose next gradient is wanted at `ahead`."""

    position: Vector
    ahead: Vector
    streak: int = 0
    step_size: float = 0.0

    @classmethod
    def at(cls, position: Vector) -> Self:
        return cls(position=position, ahead=position)

    def advance(self, gradient: Vector, scales: Vector, *, is_exact: bool) -> Self:
        """A gradient that points back drops the momentum, if it is exact and so cannot be a lie."""
        position = self.ahead - self.step_size * scales**2 * gradient
        move = position - self.position
        if is_exact:
            streak = 0 if gradient @ move > 0 else self.streak + 1
        else:
            streak = min(self.streak + 1, LONGEST_STREAK)
        ahead = position + streak / (streak + 3) * move
        return replace(self, position=position, ahead=ahead, streak=streak)


@dataclass(frozen=True)
class Surveyor:
    """Measures f + penalty · g, or g alone where the penalty is 0. Each measure is one exchange."""

    cohort: Cohort
    aggregate: Aggregator

    def scales(self, model: Vector, outer: Vector, penalty: float) -> Vector:
        """Longer steps for coordinates that the loss hardly feels, such as those of rare words."""
        felt = self.aggregate.figures(self.cohort.ask(Sensitivity(model, outer, penalty)))
        return np.asarray((1 + felt / (felt.max() or 1) / LEAST_SENSITIVITY) ** -0.5)

    def paced(self, runner: Runner, outer: Vector, penalty: float, scales: Vector) -> Runner:
        replies = self.cohort.ask(Smoothness(runner.ahead, outer, penalty, scales))
        (smoothness,) = self.aggregate.figures(replies)
        return replace(runner, step_size=1 / (float(smoothness) or 1))
