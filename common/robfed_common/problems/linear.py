"""What is known of a linear classifier's gradients, whatever the rows behind them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.problems.networks import Layer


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

    def class_mix_part(self, gradients: Matrix, weights: Vector) -> Matrix:
        """(n, d) -> (n, d). What each fit's gradient would be if its rows had no class's features.

        That is its intercept gradient times one common row, found by weighted least squares. Sites
        that hold different classes disagree in this part, and should agree in the rest.
        """
        tables = self.tables(gradients)
        mixes = tables[:, -1]
        weighted = (mixes * weights[:, None]).astype(tables.dtype)
        common = np.einsum("ijk,ik->j", tables, weighted) / (np.vdot(weighted, mixes) or 1)
        return np.asarray(common[:, None] * mixes[:, None]).reshape(gradients.shape)
