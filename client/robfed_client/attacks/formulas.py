"""Attacks as formulas over the honest replies, (honest, d) -> (d,)."""

from statistics import NormalDist

import numpy as np

from robfed_common.arrays import Matrix, Vector

# This z is used where the formula gives nothing useful: in tiny federations, and with hostile
# majorities.
FALLBACK_Z = 1.5


def deviation(honest: Matrix) -> Vector:
    """Returns each coordinate's sample standard deviation over the honest replies."""
    # Work in float64. Once an attack has succeeded, squares overflow float32, and that would expose
    # the attacker.
    ddof, starts = min(1, len(honest) - 1), range(0, honest.shape[1], 8192)  # blocks fit the cache
    wide = [honest[:, at : at + 8192].std(axis=0, ddof=ddof, dtype=np.float64) for at in starts]
    return np.concatenate(wide).astype(honest.dtype)


def inner_product_manipulation(honest: Matrix, epsilon: float) -> Vector:
    """Returns −epsilon times the honest mean (Xie, Koyejo and Gupta, 2020)."""
    return np.asarray(-epsilon * honest.mean(axis=0))


def a_little_is_enough(honest: Matrix, z: float) -> Vector:
    """Returns the honest mean less z standard deviations (Baruch, Baruch and Goldberg, 2019)."""
    return np.asarray(honest.mean(axis=0) - z * deviation(honest))


def default_z(clients: int, hostile: int) -> float:
    """Returns the largest z at which the honest replies further out give the liars a majority."""
    supporters = clients // 2 + 1 - hostile
    share = (clients - hostile - supporters) / (clients - hostile)
    return NormalDist().inv_cdf(share) if 0.5 < share < 1 else FALLBACK_Z


def min_max(honest: Matrix, direction: Vector) -> Vector:
    """Moves the mean along −direction as far as the honest replies' diameter allows.

    The result is no further from any honest reply than the two furthest apart are from each other.
    This is the attack of Shejwalkar and Houmansadr (2021), with the distance in closed form.
    """
    mean, gram, along, length = _about_mean(honest, direction)
    squares = gram.diagonal()
    diameter = (squares[:, None] + squares - 2 * gram).max()
    reach = (np.sqrt(along**2 + length * (diameter - squares)) - along).min() / length
    return np.asarray(mean - reach * direction)


def min_sum(honest: Matrix, direction: Vector) -> Vector:
    """Moves the mean along −direction, like `min_max`, under a bound on summed distances.

    The result's sum of squared distances to the honest replies is no larger than the largest honest
    reply's.
    """
    mean, gram, _, length = _about_mean(honest, direction)
    return np.asarray(mean - np.sqrt(gram.diagonal().max() / length) * direction)


def _about_mean(honest: Matrix, direction: Vector) -> tuple[Vector, Matrix, Vector, float]:
    mean = honest.mean(axis=0, dtype=np.float64)
    offsets, direction = honest - mean, direction.astype(np.float64)
    return mean, offsets @ offsets.T, offsets @ direction, float(direction @ direction) or 1.0
