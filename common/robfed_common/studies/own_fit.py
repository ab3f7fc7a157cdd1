"""A regression that one site fits to its own rows, to convergence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.inverse import Inverse
from robfed_common.studies.likelihood import Likelihood

MAX_STEPS, MAX_HALVINGS = 80, 40
# A step gains nothing if its gain is under the first, or under the second times the likelihood.
NO_GAIN, ROUND_OFF = 1e-14, 1e-16
# A coefficient whose step is still so long, when the likelihood has stopped rising, is infinite.
LONG_STEP = 1e-3


class Maximum(NamedTuple):
    """The end of Newton's method: the sums at `point`, and the `step` that would follow."""

    point: Vector
    sums: Likelihood
    inverse: Inverse
    step: Vector

    def estimates(self, combinations: Matrix) -> Vector:
        """Returns each combination of the coefficients, or NaN where it has no finite estimate."""
        lengths = np.abs(combinations @ self.step) / np.linalg.norm(combinations, axis=1)
        is_known = self.inverse.determines(combinations) & (lengths < LONG_STEP)
        return np.where(is_known, combinations @ (self.point + self.step), np.nan)


def maximize(
    likelihood: Callable[[Vector], Likelihood], start: Vector, free: Vector
) -> Maximum | None:
    """Runs Newton's method with step halving, on the coefficients where `free` is 1.

    Under separation some coefficients grow without end, and the others converge all the same.
    """
    point, sums = start, likelihood(start)
    for _ in range(MAX_STEPS):
        if not np.isfinite(sums.log_likelihood + sums.information.sum()):
            break
        inverse = Inverse.of(sums.information, free)
        step = inverse.matrix @ sums.score
        if step @ sums.score < max(NO_GAIN, ROUND_OFF * abs(sums.log_likelihood)):
            return Maximum(point, sums, inverse, step)
        floor = sums.log_likelihood - 1e-10 * (1 + abs(sums.log_likelihood))
        for _ in range(MAX_HALVINGS):
            if (sums := likelihood(point + step)).log_likelihood >= floor:
                break
            step = step / 2
        else:
            break
        point = point + step
    return None
