"""Half the mean squared error of a network with one output, and its derivatives."""

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.training.problems.networks import Network


class SquaredError:
    """Half the mean squared error of a network on some rows, with its derivatives."""

    def __init__(self, network: Network, model: Vector, rows: Rows) -> None:
        self._pass, self._rows = network.forward(model, rows.features), len(rows)
        self._residuals: Matrix = self._pass.scores - rows.labels

    @property
    def loss(self) -> float:
        return 0.5 * float(np.square(self._residuals, dtype=np.float64).mean())

    @property
    def gradient(self) -> Vector:
        return self._pass.pull_back(self._residuals / self._rows)

    def hessian_product(self, direction: Vector) -> Vector:
        bend = self._pass.bend(self._residuals / self._rows, direction)
        return self._pass.pull_back(self._pass.push_forward(direction) / self._rows) + bend
