"""FedND's Mamdani system: a client's weight from its size and its class balance."""

from typing import get_args

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_server.defense.settings import Fuzzy, Level

_LEVELS = get_args(Level)
_UNIVERSE = np.linspace(0, 1, 1001)


def fuzzy_weight(size: float, balance: float, system: Fuzzy) -> float:
    """Returns a client's weight from its size and class balance, all in [0, 1].

    It uses the minimum for "and" and "then", the maximum to combine rules, and then the centroid.
    """
    sizes, balances = _memberships(np.array([size, balance]), system).T
    weights = _memberships(_UNIVERSE, system)
    conclusions = [
        np.minimum(min(sizes[row], balances[column]), weights[_LEVELS.index(level)])
        for row, levels in enumerate(system.rules)
        for column, level in enumerate(levels)
    ]
    shape = np.max(conclusions, axis=0)
    return float(np.trapezoid(shape * _UNIVERSE) / np.trapezoid(shape))


def _memberships(values: Vector, system: Fuzzy) -> Matrix:
    """Returns each value's membership of each level, with shape (levels, values).

    Each triangle falls to zero at its neighbours' peaks.
    """
    return np.array([np.interp(values, system.peaks, heights) for heights in np.eye(3)])
