"""What is known of a linear classifier's gradients, whatever the rows behind them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.protocol.operation import Operation, Part
from robfed_common.training.problems.networks import Layer


@dataclass(frozen=True)
class LinearStructure:
    """The form of a linear classifier's lower objective.

    It is a mean cross-entropy, the *fit*, plus ½ Σ ridge(x) · model².
    """

    layer: Layer
    ridge: Callable[[Vector], Vector | float]

    @property
    def fit_at_origin(self) -> float:
        """Returns log K, the fit of the zero model.

        The true fit is less if rows are weighted down.
        """
        return float(np.log(max(self.layer.outputs, 2)))

    @property
    def curvature_at_origin(self) -> float:
        """Returns the zero model's greatest curvature in one row's scores."""
        return 1 / self.layer.outputs if self.layer.outputs > 1 else 1 / 4

    def ridge_gradient(self, request: Operation, part: Part) -> Vector | float:
        """Returns the term of this part that every honest site shares, whatever its rows."""
        if not (factor := request.lower_factor(part)):
            return 0.0
        model, outer = request.point(part)
        return factor * self.ridge(outer) * model

    def tables(self, vectors: Matrix) -> Matrix:
        """Reshapes (..., d) to (..., features + 1, outputs), with the intercepts last."""
        return vectors.reshape(*vectors.shape[:-1], -1, self.layer.outputs)
