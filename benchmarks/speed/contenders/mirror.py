"""A problem whose gradient is the model itself, so that a client returns what it gets."""

import numpy as np

import robfed


class Mirror(robfed.Problem):
    def __init__(self, setup: robfed.Setup, floats: int) -> None:
        self._floats, self._dtype = floats, setup.dtype

    def initial_model(self) -> np.ndarray:
        return np.ones(self._floats, self._dtype)

    def lower(self, outer: np.ndarray, model: np.ndarray, train: robfed.Rows) -> robfed.Value:
        return robfed.Value(0.0, model)
