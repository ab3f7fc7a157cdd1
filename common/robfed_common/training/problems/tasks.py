"""The built-in problems. Each is a mean loss over the rows, plus a ridge penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from robfed_common.arrays import Features, Matrix, Vector, sigmoid
from robfed_common.data.rows import Rows
from robfed_common.training.problems.base import Evaluation, Problem, Setup
from robfed_common.training.problems.cross_entropy import CrossEntropy, log_probabilities
from robfed_common.training.problems.networks import Network
from robfed_common.training.problems.solvers import Product
from robfed_common.training.problems.squared_error import SquaredError

Fit = TypeVar("Fit", CrossEntropy, SquaredError)


@dataclass(frozen=True)
class _Penalised(Generic[Fit]):
    """The objective fit + ½ Σ ridge · model². Each part is computed when it is read."""

    fit: Fit
    model: Vector
    ridge: Vector | float = 0.0
    outer_part: Callable[[], Vector | None] = lambda: None

    @property
    def loss(self) -> float:
        return self.fit.loss + 0.5 * float((self.ridge * self.model) @ self.model)

    @cached_property
    def model_gradient(self) -> Vector:
        gradient = self.fit.gradient
        gradient += self.ridge * self.model
        return gradient

    @property
    def outer_gradient(self) -> Vector | None:
        return self.outer_part()

    def hessian_product(self, direction: Vector) -> Vector:
        return self.fit.hessian_product(direction) + self.ridge * direction


class _NetworkProblem(Problem):
    def __init__(self, network: Network, l2: float, setup: Setup) -> None:
        self.network, self.l2, self.setup = network, l2, setup
        self.convexity = l2 if network.is_linear else None

    def initial_model(self) -> Vector:
        return self.network.initial(self.setup.seed, self.setup.dtype)


class Regress(_NetworkProblem):
    """Ridge-penalised least squares on a network with one output."""

    def lower(self, outer: Vector, model: Vector, train: Rows) -> _Penalised[SquaredError]:
        return _Penalised(SquaredError(self.network, model, train), model, self.l2)

    def hessian(self, outer: Vector, model: Vector, train: Rows) -> Product:
        return self.lower(outer, model, train).hessian_product

    def predict(self, model: Vector, features: Features) -> Matrix:
        return self.network.forward(model, features).scores.T


class Classify(_NetworkProblem):
    """Ridge-penalised cross-entropy on a network's class scores."""

    def ridge(self, outer: Vector) -> Vector | float:
        return self.l2

    def lower(self, outer: Vector, model: Vector, train: Rows) -> _Penalised[CrossEntropy]:
        return _Penalised(CrossEntropy(self.network, model, train), model, self.l2)

    def hessian(self, outer: Vector, model: Vector, train: Rows) -> Product:
        return self.lower(outer, model, train).hessian_product

    def predict(self, model: Vector, features: Features) -> Matrix:
        return np.exp(log_probabilities(self.network.forward(model, features).scores)).T


class _Validated(Classify):
    """The upper level of both bilevel tasks: the plain loss on clean validation rows."""

    outer_sensitivity = 1.0  # x holds logarithms or log-odds

    def upper(self, outer: Vector, model: Vector, validation: Rows) -> Evaluation:
        return _Penalised(CrossEntropy(self.network, model, validation), model)

    def upper_hessian(self, outer: Vector, model: Vector, validation: Rows) -> Product:
        return CrossEntropy(self.network, model, validation).hessian_product


def row_weights(outer: Vector, train: Rows) -> Vector:
    """Returns each training row's weight: the sigmoid of its entry in x."""
    return sigmoid(outer if train.slots is None else outer[train.slots])


class CleanLabels(_Validated):
    """A bilevel problem that learns how much to trust each training row.

    x has an entry for each row, whose loss counts sigmoid(x) times.
    """

    def __init__(self, network: Network, l2: float, setup: Setup, *, private: bool) -> None:
        super().__init__(network, l2, setup)
        self.private_outer = private

    def initial_outer(self, rows: int) -> Vector:
        return np.zeros(rows, self.setup.dtype)

    def lower(self, outer: Vector, model: Vector, train: Rows) -> _Penalised[CrossEntropy]:
        fit = CrossEntropy(self.network, model, train, row_weights(outer, train))
        return _Penalised(fit, model, self.l2, lambda: self._chain(outer, fit.row_losses, train))

    def mixed_product(self, outer: Vector, model: Vector, direction: Vector, train: Rows) -> Vector:
        slopes = CrossEntropy(self.network, model, train).row_slopes(direction)
        return self._chain(outer, slopes, train)

    def outer_step_scale(self, train: Rows) -> float:
        # Undoes the mean, so that a row's step does not shrink as its site grows.
        return len(train)

    def _chain(self, outer: Vector, per_row: Vector, train: Rows) -> Vector:
        """Returns the gradient in x of the mean of sigmoid(x) · per_row."""
        weights = row_weights(outer, train)
        own = weights * (1 - weights) * per_row / len(train)
        if train.slots is None:
            return own
        gradient = np.zeros_like(outer)
        gradient[train.slots] = own
        return gradient


class LearnRegularization(_Validated):
    """A bilevel problem that learns a ridge penalty for each feature.

    x has an entry for each feature, whose weights are penalised by exp(x). That penalty starts at
    `l2`. Intercepts and later layers keep `l2`.
    """

    def __init__(self, network: Network, l2: float, setup: Setup) -> None:
        super().__init__(network, l2, setup)
        self.convexity = 0.0 if network.is_linear else None  # exp(x) has no positive floor

    def initial_outer(self, rows: int) -> Vector:
        return np.full(self.setup.features, np.log(self.l2), self.setup.dtype)

    def ridge(self, outer: Vector) -> Vector:
        ridge = np.full(self.network.size, self.l2, self.setup.dtype)
        self._by_feature(ridge)[:] = np.exp(outer)[:, None]
        return ridge

    def lower(self, outer: Vector, model: Vector, train: Rows) -> _Penalised[CrossEntropy]:
        fit, ridge = CrossEntropy(self.network, model, train), self.ridge(outer)
        return _Penalised(
            fit, model, ridge, lambda: 0.5 * self.mixed_product(outer, model, model, train)
        )

    def mixed_product(self, outer: Vector, model: Vector, direction: Vector, train: Rows) -> Vector:
        overlap = np.einsum("jk,jk->j", self._by_feature(model), self._by_feature(direction))
        return np.asarray(np.exp(outer) * overlap)

    def _by_feature(self, parameters: Vector) -> Matrix:
        layer = self.network.first_layer
        return layer.split(parameters[: layer.size])[0]
