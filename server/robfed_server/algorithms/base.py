"""An algorithm is a state and a step. It knows nothing of gRPC, deadlines or files."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.storage import nest, unnest
from robfed_common.terms import Terms
from robfed_server.cohort import Cohort
from robfed_server.defense.aggregator import Aggregator


@dataclass(frozen=True, kw_only=True)
class Storable:
    """Arrays, numbers and other `Storable`s, fit for a checkpoint. Never changed in place."""

    def save(self) -> Arrays:
        arrays: Arrays = {}
        for name, value in vars(self).items():
            is_nested = isinstance(value, Storable)
            arrays |= nest(name, value.save()) if is_nested else {name: np.asarray(value)}
        return arrays

    def restore(self, arrays: Arrays) -> Self:
        def restored(name: str, value: object) -> Any:
            if isinstance(value, Storable):
                return value.restore(unnest(name, arrays))
            return arrays[name] if arrays[name].ndim else arrays[name].item()

        return dataclasses.replace(self, **{n: restored(n, v) for n, v in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class State(Storable):
    model: Vector
    outer: Vector
    converged: bool = False


SettingsT = TypeVar("SettingsT")
StateT = TypeVar("StateT", bound=State)


@dataclass(frozen=True)
class Algorithm(ABC, Generic[SettingsT, StateT]):
    settings: SettingsT
    terms: Terms
    cohort: Cohort
    aggregate: Aggregator

    @abstractmethod
    def start(self, model: Vector, outer: Vector) -> StateT: ...

    @abstractmethod
    def step(self, state: StateT) -> StateT:
        """One round."""


class Memoryless(Algorithm[SettingsT, State]):
    """Carries nothing but the iterates from round to round."""

    def start(self, model: Vector, outer: Vector) -> State:
        return State(model=model, outer=outer)
