"""The units in which a model takes its steps, and in which the defence judges gradients."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from robfed_common.arrays import Matrix, Vector, norm

NO_AXES = np.zeros((0, 0))


@dataclass(frozen=True)
class Preconditioner:
    """The matrix S (I + A Aᵀ)⁻¹ S, where S is diag(`scales`) and A is `axes`.

    `axes` is for a linear model, and is (features + 1, rank). Its orthogonal columns are the steep
    directions among the features, and apply to each class's weights. With none, only S² is left.
    """

    scales: Vector
    axes: Matrix = field(default_factory=NO_AXES.copy)

    @property
    def is_diagonal(self) -> bool:
        return not len(self.axes)

    def step(self, gradient: Vector, step_size: float) -> Vector:
        """Returns the step size times the preconditioned gradient."""
        if self.is_diagonal:
            return step_size * self.scales**2 * gradient
        step = step_size * self.scales * self._power(self.scales * gradient, -1)
        return step.astype(gradient.dtype)

    def slope(self, change: Vector, move: Vector) -> float:
        """Returns how fast the gradient changed along a move, in these units."""
        distance = norm(self.stretched(move / self.scales))
        return norm(self.damped(self.scales * change)) / distance if distance else 0.0

    def damped(self, scaled: Matrix) -> Matrix:
        """Shortens (..., d) gradients along the axes, after multiplication by `scales`."""
        return self._power(scaled, -0.5)

    def stretched(self, damped: Matrix) -> Matrix:
        """Undoes `damped`."""
        return self._power(damped, 0.5)

    def damped_unscaled(self, gradients: Matrix) -> Matrix:
        """Does the same to gradients that will be multiplied by `scales` afterwards."""
        if self.is_diagonal:
            return gradients
        return self.damped(np.multiply(gradients, self.scales, dtype=float)) / self.scales

    def _power(self, vectors: Matrix, power: float) -> Matrix:
        """Multiplies by a power of I + A Aᵀ, in float64 so that no reply can overflow it."""
        if self.is_diagonal:
            return vectors
        tables = vectors.reshape(*vectors.shape[:-1], len(self.axes), -1)
        amounts = ((1 + self._curvatures) ** power - 1) / self._curvatures.clip(1e-300)
        change = self.axes @ (amounts[:, None] * (self.axes.T @ tables))
        change += tables
        return np.asarray(change.reshape(vectors.shape))

    @cached_property
    def _curvatures(self) -> Vector:
        return np.asarray(np.vecdot(self.axes.T, self.axes.T))
