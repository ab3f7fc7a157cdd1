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

    def ridge_gradient(self, request: Operation, part: Part) -> Vector | float:
        """Returns the term of this part that every honest site shares, whatever its rows."""
        if not (factor := request.lower_factor(part)):
            return 0.0
        model, outer = request.point(part)
        return factor * self.ridge(outer) * model

    def tables(self, vectors: Matrix) -> Matrix:
        """Reshapes (..., d) to (..., features + 1, outputs), with the intercepts last."""
        return vectors.reshape(*vectors.shape[:-1], -1, self.layer.outputs)

    def typical_row(self, gradients: Matrix) -> Vector:
        """Estimates a typical row from the clients' gradients: (n, d) -> (features + 1,).

        For each client, least squares finds the row that best explains its gradient as that row
        times its intercept gradient. The result is the median of those rows.
        """
        tables = self.tables(gradients)
        mixes = tables[:, -1].astype(np.float64)
        rows = np.einsum("ijk,ik->ij", tables, mixes) / (np.vecdot(mixes, mixes)[:, None] + 1e-20)
        return np.asarray(np.median(rows, axis=0).clip(-1e3, 1e3), gradients.dtype)

    def without_class_mix(self, gradients: Matrix, typical_row: Vector) -> Matrix:
        """Subtracts from each gradient the typical row times its intercept gradient.

        Sites that hold different classes disagree in the part taken out, and not in the rest.
        """
        mixes = self.tables(gradients)[:, -1:]
        return np.asarray(gradients - (typical_row[:, None] * mixes).reshape(gradients.shape))


def conflict_cosine(clients: int, max_byzantine: int) -> float:
    """Returns the cosine below which two gradients, less their class mixes, conflict.

    The more liars there may be, the sooner two gradients conflict.
    """
    return float(np.clip(max_byzantine / clients - 0.5, -0.25, -0.125))
