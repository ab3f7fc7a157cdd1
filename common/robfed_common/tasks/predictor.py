"""What is saved of a run, and how it predicts."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import DTypeLike

from robfed_common.arrays import Arrays, Features, Indices, Matrix, is_usable
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError


class Predictor(ABC):
    """Turns records into predictions. It holds no model: a model is a dict of named arrays."""

    event: int | None = None
    """The class that the model is about, if that need not be the second of two."""

    no_prediction = "This model's problem does not define `predict`."
    """Why `predict` may return None."""

    def __init__(self, schema: Schema, dtype: DTypeLike = np.float64) -> None:
        self.schema, self.dtype = schema, np.dtype(dtype)

    @property
    @abstractmethod
    def size(self) -> int:
        """The most numbers that a model may hold, which bounds what a site takes in."""

    @abstractmethod
    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        """Returns (rows, classes) probabilities or (rows, 1) standardised numbers, if it can."""

    @abstractmethod
    def misfit(self, model: Arrays) -> str | None:
        """Says why these arrays, from a file or a peer, are no model of this task, if so."""

    def is_finite(self, model: Arrays) -> bool:
        """Returns whether a model that has no `misfit` is finite, wherever it has to be."""
        return all(map(is_usable, model.values()))

    def metrics(self, labels: Indices, predictions: Matrix) -> Metrics:
        """Returns any metrics beyond the outcome's own."""
        return {}

    def encode(self, records: Records) -> Rows:
        """Turns labelled records into the rows that a site computes on and is scored on."""
        return self.schema.encode(records, self.dtype)

    def encode_features(self, records: Records) -> Features:
        return self.schema.encode_features(records, self.dtype)

    def gaps(self, records: Records) -> Arrays:
        """Marks, for each column that has some, the missing cells that leave a row unpredicted."""
        return {}

    def named_tensors(self, model: Arrays) -> Arrays:
        """Returns what `model.safetensors` holds. With nothing, there is no such file."""
        return {}

    def from_named_tensors(self, tensors: Arrays) -> Arrays:
        """Returns the model that has these `named_tensors`."""
        raise InputError("This task has no named tensors. Start from a run's model.npz.")


def vector_misfit(model: Arrays, name: str, size: int) -> str | None:
    """Says why the model's array of this name is not a vector of `size` floats, if it is not."""
    vector = model.get(name)
    if vector is None or vector.ndim != 1 or vector.dtype.kind != "f":
        return f"has no vector of {name}"
    return None if len(vector) == size else f"has {len(vector):,} {name} where {size:,} are due"
