"""A trainer that only adds to its weights, so that a round's time is the framework's."""

from pathlib import Path

import numpy as np

import robfed


class Drift(robfed.Trainer):
    rows = 100

    def __init__(self, data: Path | None, floats: int, tensors: int) -> None:
        self._floats, self._tensors = floats, tensors

    def initial(self) -> dict[str, np.ndarray]:
        size = self._floats // self._tensors
        return {f"layer{at}": np.ones(size, np.float32) for at in range(self._tensors)}

    def fit(self, weights: dict[str, np.ndarray], round: int) -> dict[str, np.ndarray]:
        for array in weights.values():
            array += 0.001
        return weights
