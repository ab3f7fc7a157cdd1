"""A histogram over powers of two, which finds a column's scale with no bounds known beforehand."""

import numpy as np

from robfed_common.arrays import Vector

_POWERS = 2.0 ** np.arange(-20, 41)
EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
BINS = len(EDGES) - 1

# The deviation of a column that the noise hides. A guess that is too small would let it drown all
# others.
MUTED = float(EDGES[-1])


def histogram(values: Vector) -> Vector:
    """Counts the values in each bin. Missing values are not counted."""
    present = values[~np.isnan(values)].clip(EDGES[0], EDGES[-1])
    return np.histogram(present, EDGES)[0].astype(float)


def moments(weights: Vector) -> tuple[float, float]:
    """Returns the mean and the standard deviation, if values are uniform within each bin."""
    centres, widths = (EDGES[1:] + EDGES[:-1]) / 2, np.diff(EDGES)
    mean = np.average(centres, weights=weights)
    variance = np.average((centres - mean) ** 2 + widths**2 / 12, weights=weights)
    return float(mean), float(np.sqrt(variance))
