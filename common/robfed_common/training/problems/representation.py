"""Hyper-representation (Franceschi et al., 2018): x is a hidden layer, and y the head on top."""

import numpy as np

from robfed_common.arrays import Features, Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.training.problems.base import Problem, Setup, Value
from robfed_common.training.problems.cross_entropy import CrossEntropy, log_probabilities
from robfed_common.training.problems.networks import Mlp


class LearnRepresentation(Problem):
    """A bilevel problem that learns the features on which a linear classifier validates best.

    The head is fitted to the training rows, with a ridge penalty. The layer has no penalty.
    """

    def __init__(self, network: Mlp, l2: float, setup: Setup) -> None:
        self.network, self.l2 = network, l2
        self._layer, _ = network.split(network.initial(setup.seed, setup.dtype))

    def initial_model(self) -> Vector:
        return np.zeros(self.network.last_layer.size, self._layer.dtype)

    def initial_outer(self, rows: int) -> Vector:
        return self._layer

    def lower(self, outer: Vector, model: Vector, train: Rows) -> Value:
        loss, in_model, in_outer = self.upper(outer, model, train)
        ridge = self.l2 * model
        return Value(loss + 0.5 * float(ridge @ model), in_model + ridge, in_outer)

    def upper(self, outer: Vector, model: Vector, validation: Rows) -> Value:
        fit = CrossEntropy(self.network, np.concatenate([outer, model]), validation)
        in_outer, in_model = self.network.split(fit.gradient)
        return Value(fit.loss, in_model, in_outer)

    def predict(self, model: Vector, features: Features, outer: Vector | None = None) -> Matrix:
        parameters = np.concatenate([self._layer if outer is None else outer, model])
        return np.exp(log_probabilities(self.network.forward(parameters, features).scores)).T
