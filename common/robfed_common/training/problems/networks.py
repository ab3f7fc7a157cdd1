"""Models: flat parameters to class scores, with exact first and second derivatives.

Scores are laid out (outputs, rows), which makes sums over the few classes fast.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from robfed_common.arrays import Features, Matrix, Vector
from robfed_common.randomness import generator


@dataclass(frozen=True)
class Layer:
    """An affine map, stored as (inputs + 1, outputs) with the intercepts last."""

    inputs: int
    outputs: int

    @property
    def size(self) -> int:
        return (self.inputs + 1) * self.outputs

    def split(self, parameters: Vector) -> tuple[Matrix, Vector]:
        """Returns views of the (inputs, outputs) weights and of the intercepts."""
        table = parameters.reshape(-1, self.outputs)
        return table[:-1], table[-1]

    def apply(self, parameters: Vector, features: Features) -> Matrix:
        weights, intercepts = self.split(parameters)
        return np.asarray(np.add((features @ weights).T, intercepts[:, None], order="C"))

    def pull_back(self, features: Features, cotangent: Matrix) -> Vector:
        """Returns the gradient in the parameters, given the gradient `cotangent` in the outputs."""
        gradient = np.empty(self.size, cotangent.dtype)
        weights, intercepts = self.split(gradient)
        weights[:] = (cotangent @ features).T
        intercepts[:] = cotangent.sum(axis=1)
        return gradient

    def squared_row_norms(self, features: Features, cotangent: Matrix) -> Vector:
        inputs = np.asarray((features * features).sum(axis=1)) + 1
        return np.asarray(inputs * (cotangent**2).sum(axis=0))


class Pass(ABC):
    """One forward pass, kept so that its derivatives need no other."""

    scores: Matrix

    @abstractmethod
    def pull_back(self, cotangent: Matrix) -> Vector:
        """Returns Jᵀ · cotangent, with J the Jacobian of the scores in the parameters."""

    @abstractmethod
    def push_forward(self, direction: Vector) -> Matrix:
        """Returns J · direction, the change in the scores along `direction`."""

    @abstractmethod
    def squared_row_norms(self, cotangent: Matrix) -> Vector:
        """Returns the squared norm of each row's own term in `pull_back`.

        The terms themselves are never formed (Goodfellow, 2015).
        """

    def bend(self, cotangent: Matrix, direction: Vector) -> Vector | float:
        """Returns the derivative of `pull_back(cotangent)` along `direction`."""
        return 0.0


class Network(ABC):
    """The interface of a model that maps flat parameters and features to scores."""

    first_layer: Layer
    size: int
    is_linear: bool

    @abstractmethod
    def initial(self, seed: int, dtype: np.dtype[Any]) -> Vector: ...

    @abstractmethod
    def forward(self, parameters: Vector, features: Features) -> Pass: ...


class Linear(Network):
    """A network of one affine layer."""

    is_linear = True

    def __init__(self, inputs: int, outputs: int) -> None:
        self.first_layer = Layer(inputs, outputs)
        self.size = self.first_layer.size

    def initial(self, seed: int, dtype: np.dtype[Any]) -> Vector:
        return np.zeros(self.size, dtype)

    def forward(self, parameters: Vector, features: Features) -> Pass:
        return _LinearPass(self.first_layer, parameters, features)


class _LinearPass(Pass):
    def __init__(self, layer: Layer, parameters: Vector, features: Features) -> None:
        self.layer, self.features = layer, features
        self.scores = layer.apply(parameters, features)

    def pull_back(self, cotangent: Matrix) -> Vector:
        return self.layer.pull_back(self.features, cotangent)

    def push_forward(self, direction: Vector) -> Matrix:
        return self.layer.apply(direction, self.features)

    def squared_row_norms(self, cotangent: Matrix) -> Vector:
        return self.layer.squared_row_norms(self.features, cotangent)


class Mlp(Network):
    """A network with one hidden layer of tanh units.

    It is smooth, as both papers assume, but not convex.
    """

    is_linear = False

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        self.first_layer, self.last_layer = Layer(inputs, hidden), Layer(hidden, outputs)
        self.size = self.first_layer.size + self.last_layer.size

    def split(self, parameters: Vector) -> tuple[Vector, Vector]:
        return parameters[: self.first_layer.size], parameters[self.first_layer.size :]

    def initial(self, seed: int, dtype: np.dtype[Any]) -> Vector:
        random = generator(seed, "initial model")
        parameters = np.zeros(self.size, dtype)
        layers = self.first_layer, self.last_layer
        for layer, part in zip(layers, self.split(parameters), strict=True):
            weights, _ = layer.split(part)
            weights[:] = random.normal(0, layer.inputs**-0.5, weights.shape)
        return parameters

    def forward(self, parameters: Vector, features: Features) -> Pass:
        return _MlpPass(self, parameters, features)


class _MlpPass(Pass):
    def __init__(self, network: Mlp, parameters: Vector, features: Features) -> None:
        self.network, self.features = network, features
        self.first, self.last = network.first_layer, network.last_layer
        first_part, last_part = network.split(parameters)
        self.last_weights, _ = self.last.split(last_part)
        self.hidden = np.tanh(self.first.apply(first_part, features))
        self.slopes = 1 - self.hidden**2
        self.scores = self.last.apply(last_part, self.hidden.T)

    def pull_back(self, cotangent: Matrix) -> Vector:
        first = self.first.pull_back(self.features, self.slopes * (self.last_weights @ cotangent))
        return np.concatenate([first, self.last.pull_back(self.hidden.T, cotangent)])

    def push_forward(self, direction: Vector) -> Matrix:
        first_part, last_part = self.network.split(direction)
        hidden_change = self.slopes * self.first.apply(first_part, self.features)
        through_hidden: Matrix = self.last_weights.T @ hidden_change
        return self.last.apply(last_part, self.hidden.T) + through_hidden

    def squared_row_norms(self, cotangent: Matrix) -> Vector:
        inner = self.slopes * (self.last_weights @ cotangent)
        first = self.first.squared_row_norms(self.features, inner)
        return first + self.last.squared_row_norms(self.hidden.T, cotangent)

    def bend(self, cotangent: Matrix, direction: Vector) -> Vector:
        first_part, last_part = self.network.split(direction)
        weight_change, _ = self.last.split(last_part)
        hidden_change = self.slopes * self.first.apply(first_part, self.features)
        first = self.first.pull_back(
            self.features,
            self.slopes * (weight_change @ cotangent)
            - 2 * self.hidden * hidden_change * (self.last_weights @ cotangent),
        )
        last = self.last.pull_back(hidden_change.T, cotangent)
        last[-self.last.outputs :] = 0  # the intercepts' gradient does not pass through `hidden`
        return np.concatenate([first, last])
