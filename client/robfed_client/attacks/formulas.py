"""Attacks as formulas over the honest replies, (honest, d) -> (d,)."""

from statistics import NormalDist

import numpy as np

from robfed_common.arrays import Matrix, Vector

# Where the formula for z gives nothing useful: tiny federations and hostile majorities.
FALLBACK_Z = 1.5


def deviation(honest: Matrix) -> Vector:
    # Squares overflow float32 once an attack has succeeded, and the attacker would betray itself.
    ddof, starts = min(1, len(honest) - 1), range(0, honest.shape[1], 8192)  # blocks fit the cache
    wide = [honest[:, at : at + 8192].std(axis=0, ddof=ddof, dtype=np.float64) for at in starts]
    return np.concatenate(wide).astype(honest.dtype)


def inner_product_manipulation(honest: Matrix, epsilon: float) -> Vector:
    """Xie, Koyejo and Gupta, 2020."""
    return np.asarray(-epsilon * honest.mean(axis=0))


def a_little_is_enough(honest: Matrix, z: float) -> Vector:
    """Baruch, Baruch and Goldberg, 2019."""
    return np.asarray(honest.mean(axis=0) - z * deviation(honest))


def default_z(clients: int, hostile: int) -> float:
    """As far out as still leaves enough honest replies further out to make a majority."""
    supporters = clients // 2 + 1 - hostile
    share = (clients - hostile - supporters) / (clients - hostile)
    return NormalDist().inv_cdf(share) if 0.5 < share < 1 else FALLBACK_Z


def min_max(honest: Matrix, direction: Vector) -> Vector:
    """As far from the mean along −direction as stays within the honest replies' own diameter.

    Shejwalkar and Houmansadr, 2021, with the distance in closed form.
    """
    mean, gram, along, length = _about_mean(honest, direction)
    squares = gram.diagonal()
    diameter = (squares[:, None] + squares - 2 * gram).max()
    reach = (np.sqrt(along**2 + length * (diameter - squares)) - along).min() / length
    return np.asarray(mean - reach * direction)


def min_sum(honest: Matrix, direction: Vector) -> Vector:
    """The same, with a sum of squared distances no larger than the largest honest one."""
    mean, gram, _, length = _about_mean(honest, direction)
    return np.asarray(mean - np.sqrt(gram.diagonal().max() / length) * direction)


def _about_mean(honest: Matrix, direction: Vector) -> tuple[Vector, Matrix, Vector, float]:
    mean = honest.mean(axis=0, dtype=np.float64)
    offsets, direction = honest - mean, direction.astype(np.float64)
    return mean, offsets @ offsets.T, offsets @ direction, float(direction @ direction) or 1.0
