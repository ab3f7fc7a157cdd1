"""An algorithm is a state and a step. It knows nothing of single clients, gRPC or files."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

from robfed_common.arrays import Vector
from robfed_common.tasks.context import RunContext
from robfed_common.protocol.operation import Operation
from robfed_server.federation.federation import Federation
from robfed_server.stateful import Stored, stored


@dataclass(frozen=True, kw_only=True)
class State(Stored):
    model: Vector = stored("model")
    outer: Vector = stored("outer")
    converged: bool = stored("converged", False)


# At an optimum, no weight of a standardised feature moves this far in the last round.
STILL = 0.005

SettingsT = TypeVar("SettingsT")
StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True)
class Algorithm(ABC, Generic[SettingsT, StateT]):
    operations: ClassVar[tuple[type[Operation], ...]]
    """All that it asks. A client that lacks one is refused when it connects."""

    settings: SettingsT
    context: RunContext
    federation: Federation
    rounds: int  # the most that it will be given

    def start(self, model: Vector, outer: Vector) -> StateT:
        return cast(StateT, State(model=model, outer=outer))

    @abstractmethod
    def step(self, state: StateT) -> StateT:
        """One round."""

    def fault(self, state: StateT) -> str | None:
        """Why a state that met the stopping rule is no optimum, if it is not."""
        return None

    def results(self, state: StateT) -> dict[str, Any]:
        """What a study has found, as JSON. Its `tables` also become CSV files."""
        return {}

    def _separation(self, last_move: Vector) -> str | None:
        """With no penalty, the gradient also vanishes as weights run off to infinity."""
        if self.context.problem.convexity != 0 or abs(last_move).max() < STILL:
            return None
        return (
            "The weights were still growing as the gradient vanished, as they do when some columns "
            "separate the classes. Set task.l2 above 0, or leave those columns out."
        )
