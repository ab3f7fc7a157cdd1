"""What is known of a linear classifier's gradients, whatever the rows behind them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.training.problems.networks import Layer


@dataclass(frozen=True)
class LinearStructure:
    """The lower objective is a mean cross-entropy, the *fit*, plus ½ Σ ridge(x) · model²."""

    layer: Layer
    ridge: Callable[[Vector], Vector | float]

    @property
    def fit_at_origin(self) -> float:
        """log K, or less if rows are weighted down."""
        return float(np.log(max(self.layer.outputs, 2)))

    def tables(self, vectors: Matrix) -> Matrix:
        """(..., d) -> (..., features + 1, outputs), with the intercepts last."""
        return vectors.reshape(*vectors.shape[:-1], -1, self.layer.outputs)

    def typical_row(self, gradients: Matrix) -> Vector:
        """(n, d) -> (features + 1,). The median over clients of the row that best explains each
        one's gradient as that row times its intercept gradient, by least squares.
        """
        tables = self.tables(gradients)
        mixes = tables[:, -1].astype(np.float64)
        rows = np.einsum("ijk,ik->ij", tables, mixes) / (np.vecdot(mixes, mixes)[:, None] + 1e-20)
        return np.asarray(np.median(rows, axis=0).clip(-1e3, 1e3), gradients.dtype)

    def without_class_mix(self, gradients: Matrix, typical_row: Vector) -> Matrix:
        """Sites that hold different classes disagree in the part taken out, and not in the rest."""
        mixes = self.tables(gradients)[:, -1:]
        return np.asarray(gradients - (typical_row[:, None] * mixes).reshape(gradients.shape))


def conflict_cosine(clients: int, max_byzantine: int) -> float:
    """Two gradients, less their class mixes, conflict below this: sooner, the more liars."""
    return float(np.clip(max_byzantine / clients - 0.5, -0.25, -0.125))
