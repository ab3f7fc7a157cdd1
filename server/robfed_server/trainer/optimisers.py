"""How the coordinator moves the weights, given the aggregate of the sites' updates."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.settings.base import Positive, Share
from robfed_common.settings.features import Asset, Feature
from robfed_server.training.algorithms.settings import AlgorithmSettings


class ServerOptimiser(AlgorithmSettings):
    """An `[algorithm]` for a trainer. Its state is a dict of arrays, which starts empty."""

    @abstractmethod
    def step(self, update: Vector, state: Arrays) -> tuple[Vector, Arrays]:
        """Returns what to subtract from the weights, and the next state."""

    def features(self) -> Iterator[Feature]:
        yield Feature(f'algorithm.kind = "{self.kind}"', [Asset.OWN_LOOP], remedy='use "sgd"')


class FedAvg(ServerOptimiser):
    """FedAvg (McMahan et al., 2017). A step of 1 gives the aggregate of the sites' weights."""

    kind: Literal["fedavg"] = "fedavg"
    step_size: Positive = 1.0

    def step(self, update: Vector, state: Arrays) -> tuple[Vector, Arrays]:
        return update if self.step_size == 1 else self.step_size * update, state


class FedAdam(ServerOptimiser):
    """FedAdam, Algorithm 2 of Reddi et al. (2021), with η, β₁, β₂ and τ in that order."""

    kind: Literal["fedadam"] = "fedadam"
    step_size: Positive = 0.01
    momentum: Share = 0.9
    second_momentum: Share = 0.99
    adaptivity: Positive = 1e-3

    def step(self, update: Vector, state: Arrays) -> tuple[Vector, Arrays]:
        first, second = state.get("first", 0.0), state.get("second", self.adaptivity**2)
        first = self.momentum * first + (1 - self.momentum) * update
        second = self.second_momentum * second + (1 - self.second_momentum) * update**2
        step = self.step_size * first / (np.sqrt(second) + self.adaptivity)
        return step, {"first": first, "second": second}
