"""The base of all algorithms: a state and a step.

An algorithm knows nothing of single clients, gRPC or files.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from robfed_common.arrays import Vector
from robfed_common.training.context import TrainingContext
from robfed_server.federation.federation import Federation
from robfed_server.stateful import Progress


@dataclass(frozen=True, kw_only=True)
class State(Progress):
    """An algorithm's state: the model y, and x where x is shared."""

    model: Vector
    outer: Vector


# At an optimum, no weight of a standardised feature moves this far in the last round.
STILL = 0.005

SettingsT = TypeVar("SettingsT")
StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True)
class Algorithm(ABC, Generic[SettingsT, StateT]):
    """One method of training. It sees only aggregates, through `federation`."""

    settings: SettingsT
    context: TrainingContext
    federation: Federation
    rounds: int  # the most rounds that it will be given

    def start(self, model: Vector, outer: Vector) -> StateT:
        """Returns the state before the first round."""
        return cast(StateT, State(model=model, outer=outer))

    @abstractmethod
    def step(self, state: StateT) -> StateT:
        """Runs one round, and returns the next state."""

    def fault(self, state: StateT) -> str | None:
        """Says why a state that met the stopping rule is no optimum, if it is not."""
        return None

    def _separation(self, last_move: Vector) -> str | None:
        """Returns a warning if the weights were still growing when the gradient vanished.

        With no penalty, the gradient also vanishes as weights run off to infinity.
        """
        if self.context.problem.convexity != 0 or abs(last_move).max() < STILL:
            return None
        return (
            "The weights were still growing as the gradient vanished, as they do when some columns "
            "separate the classes. Set task.l2 above 0, or leave those columns out."
        )
