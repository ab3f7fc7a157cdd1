"""The weighted cross-entropy of a network on some rows, and its derivatives.

Two classes take one score, as in scikit-learn; more take one score each.
"""

from functools import cached_property

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.training.problems.networks import Network

# Smaller probabilities would become denormal float32 numbers, which slow BLAS many times over.
LEAST_LOG_PROBABILITY = -40


def log_probabilities(scores: Matrix) -> Matrix:
    """Converts (outputs, rows) scores to (classes, rows) log-probabilities."""
    shifted = _margins(scores)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted


def _margins(scores: Matrix) -> Matrix:
    """Returns each class's score less the row's best: (outputs, rows) -> (classes, rows)."""
    if len(scores) == 1:
        scores = np.concatenate([np.zeros_like(scores), scores])
    return np.asarray(scores - scores.max(axis=0))


class CrossEntropy:
    """The mean over rows of `row_weights` times each row's loss."""

    def __init__(
        self, network: Network, model: Vector, rows: Rows, row_weights: Vector | float = 1.0
    ) -> None:
        self._pass = network.forward(model, rows.features)
        self._margins = _margins(self._pass.scores)
        odds = np.exp(np.maximum(self._margins, LEAST_LOG_PROBABILITY))
        self._totals = odds.sum(axis=0)
        self.probabilities: Matrix = odds / self._totals  # (classes, rows)
        self._labelled = rows.labels, np.arange(len(rows))
        self._scale = row_weights / len(rows)
        self._outputs = slice(-len(self._pass.scores), None)

    @cached_property
    def row_losses(self) -> Vector:
        return np.asarray(np.log(self._totals) - self._margins[self._labelled])

    @property
    def loss(self) -> float:
        return float((self._scale * self.row_losses).sum(dtype=np.float64))

    @property
    def gradient(self) -> Vector:
        return self._pass.pull_back(self.score_gradients)

    @property
    def score_gradients(self) -> Matrix:
        """Returns the gradient in each row's scores, as (outputs, rows)."""
        return self._scale * self._residuals

    def clipped_gradient_sum(self, clip: float, weights: Vector | float) -> Vector:
        """Returns the weighted sum of the rows' own gradients, each cut to the norm `clip`."""
        norms = np.sqrt(self._pass.squared_row_norms(self._residuals))
        return self._pass.pull_back(weights * clip / np.maximum(norms, clip) * self._residuals)

    def row_slopes(self, direction: Vector) -> Vector:
        """Returns the derivative of each row's unweighted loss along `direction`."""
        return np.asarray((self._residuals * self._pass.push_forward(direction)).sum(axis=0))

    def hessian_product(self, direction: Vector) -> Vector:
        probabilities = self.probabilities[self._outputs]
        change = probabilities * self._pass.push_forward(direction)
        change -= probabilities * change.sum(axis=0)
        bend = self._pass.bend(self._scale * self._residuals, direction)
        return self._pass.pull_back(self._scale * change) + bend

    @cached_property
    def _residuals(self) -> Matrix:
        residuals = self.probabilities.copy()
        residuals[self._labelled] -= 1
        return residuals[self._outputs]
