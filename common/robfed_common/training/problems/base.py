"""The interface between a learning problem and the algorithms.

A problem holds no rows. The same object serves a client's shard, the coordinator's reference rows
and an attacker's pooled rows.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector, norm
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.training.problems.solvers import Product


@dataclass(frozen=True)
class Setup:
    """What the federation has agreed on by the time that a problem is built.

    `classes` is 1 where the label is a number. Rows then have standardised floats for labels.
    """

    features: int
    classes: int
    dtype: np.dtype[np.floating[Any]]
    seed: int = 0
    training_mode: bool = False


class Evaluation(Protocol):
    """An objective at one point. The built-in ones compute each part only when it is read."""

    @property
    def loss(self) -> float: ...
    @property
    def model_gradient(self) -> Vector: ...
    @property
    def outer_gradient(self) -> Vector | None: ...


class Value(NamedTuple):
    """A loss and its gradients. Leave `outer_gradient` out where the loss does not depend on x."""

    loss: float
    model_gradient: Vector
    outer_gradient: Vector | None = None


class Problem(ABC):
    """A learning problem: to minimise `upper` over x, where the model y minimises `lower`.

    The outer variable x and the model are flat vectors. A single-level problem defines only
    `initial_model` and `lower`.
    """

    private_outer: bool = False
    """Whether each client keeps an x of its own, which is never sent."""

    convexity: float | None = None
    """A constant c such that `lower` is c-strongly convex. Setting it allows the audit.

    It also promises that `upper` is convex and does not depend on x.
    """

    outer_sensitivity: float | None = None
    """The most that the log of `lower`'s curvature in y changes when each entry of x moves by 1.

    It bounds the default algorithm's steps on x. The sites measure it unless it is stated.
    """

    statistics: int = 0
    """How many of the model's last entries are running statistics, as BatchNorm keeps.

    No step moves them. On a minibatch, their entries in `model_gradient` are their next values.
    """

    @abstractmethod
    def initial_model(self) -> Vector: ...

    def initial_outer(self, rows: int) -> Vector:
        """Returns the initial x, which is empty by default.

        `rows` counts the client's training rows when x is private, and everyone's when it is not.
        """
        return np.zeros(0)

    @abstractmethod
    def lower(self, outer: Vector, model: Vector, train: Rows) -> Evaluation: ...

    def upper(self, outer: Vector, model: Vector, validation: Rows) -> Evaluation:
        """Evaluates the upper objective on validation rows. Defining it makes a problem bilevel."""
        raise NotImplementedError

    def predict(self, model: Vector, features: Features) -> Matrix | None:
        """Returns (rows, classes) probabilities or (rows, 1) standardised numbers.

        Returns None if the problem gives neither. To be given a shared x, add a parameter `outer`.
        """
        return None

    @property
    def predicts_with_outer(self) -> bool:
        return "outer" in inspect.signature(self.predict).parameters

    def predict_at(self, outer: Vector, model: Vector, features: Features) -> Matrix | None:
        """Calls `predict`, with x wherever that has a parameter `outer`."""
        arguments = [model, features]
        if self.predicts_with_outer:
            arguments.insert(list(inspect.signature(self.predict).parameters).index("outer"), outer)
        return self.predict(*arguments)

    def metrics(self, labels: Indices, predictions: Matrix) -> Mapping[str, Any]:
        """Returns the user's own metrics of what `predict` gave, as numbers by name."""
        return {}

    def row_mixing(self) -> str | None:
        """Names whatever makes `lower` on a minibatch more than a mean over its rows, if known."""
        return None

    def clipped_gradient_sum(
        self, model: Vector, train: Rows, clip: float, weights: Vector
    ) -> Vector:
        """Returns the weighted sum of the rows' own gradients, each cut to the norm `clip`.

        Defining it allows differential privacy.
        """
        raise NotImplementedError

    @property
    def is_bilevel(self) -> bool:
        return type(self).upper is not Problem.upper

    def valid_statistics(self, statistics: Vector) -> Vector:
        """Returns the nearest statistics that the model can use, whatever liars made of them."""
        return statistics

    def named_tensors(self, model: Vector) -> Arrays:
        """Returns the tensors for `model.safetensors`.

        If there are none, no such file is written.
        """
        return {}

    def from_named_tensors(self, tensors: Arrays) -> Vector:
        """Returns the model that has these `named_tensors`."""
        raise InputError(f"{type(self).__name__} has no named tensors. Start from a model.npz.")

    def outer_step_scale(self, train: Rows) -> float:
        """Returns the factor by which steps of a private x are multiplied."""
        return 1.0

    def hessian(self, outer: Vector, model: Vector, train: Rows) -> Product:
        """Returns a function that multiplies by the Hessian of `lower` in the model.

        By default it uses central differences.
        """
        return partial(_derivative, lambda y: self.lower(outer, y, train).model_gradient, model)

    def upper_hessian(self, outer: Vector, model: Vector, validation: Rows) -> Product:
        """Returns a function that multiplies by the Hessian of `upper` in the model."""
        return partial(
            _derivative, lambda y: self.upper(outer, y, validation).model_gradient, model
        )

    def mixed_product(self, outer: Vector, model: Vector, direction: Vector, train: Rows) -> Vector:
        """Returns how the gradient of `lower` in x changes as the model moves along `direction`."""
        return _derivative(
            lambda y: outer_gradient(self.lower(outer, y, train), outer), model, direction
        )


def _derivative(function: Callable[[Vector], Vector], point: Vector, direction: Vector) -> Vector:
    precision = float(np.finfo(point.dtype).eps) ** (1 / 3)
    step = precision * (1 + norm(point)) / (norm(direction) or 1)
    change = function(point + step * direction) - function(point - step * direction)
    return np.asarray(change / (2 * step))


def outer_gradient(evaluation: Evaluation, outer: Vector) -> Vector:
    """Returns an evaluation's gradient in x, or zeros if it has none."""
    gradient = evaluation.outer_gradient
    return np.zeros_like(outer) if gradient is None else gradient
