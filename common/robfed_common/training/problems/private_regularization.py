"""Learned regularisation with coefficients indexed by client, as Rob-FedBOB's paper has them."""

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.training.problems.tasks import LearnRegularization


class PrivateRegularization(LearnRegularization):
    """Learned regularisation in which each client keeps an x of its own.

    The model is therefore penalised by the mean of the clients' exp(x).
    """

    private_outer = True

    def known_ridge(self, outer: Vector) -> Vector:
        """Returns the part of `ridge` that the coordinator knows: zero for the features' weights.

        The rest then passes for part of the fit. That is still convex, never negative, and log K at
        the origin, which is all that the audit assumes of it.
        """
        return self.ridge(np.full(self.setup.features, -np.inf, self.setup.dtype))
