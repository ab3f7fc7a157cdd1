"""Names for the arrays that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.floating[Any]]
Matrix: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.integer[Any]]
Arrays: TypeAlias = dict[str, NDArray[Any]]

# A dense matrix or a SciPy CSR array. Not spelled out, so that dense clients never import SciPy.
Features: TypeAlias = Any

# The squares of any smaller numbers can be summed in float64 without overflow.
LARGEST_VALUE = 1e100

_NORM_BLOCK = 2**17


def is_usable(vector: Vector) -> bool:
    """Returns whether every entry is finite and under `LARGEST_VALUE` in size."""
    # One dot product settles all but the rare vector whose squares overflow its own type.
    if float(np.vdot(vector, vector)) < LARGEST_VALUE:
        return True
    return float(vector.max()) < LARGEST_VALUE and float(vector.min()) > -LARGEST_VALUE


def norm(vector: Vector) -> float:
    """Returns the Euclidean norm, safe from float32 overflow."""
    squares = 0.0
    for start in range(0, len(vector), _NORM_BLOCK):  # so that no long vector is copied whole
        wide = np.asarray(vector[start : start + _NORM_BLOCK], np.float64)
        squares += float(wide @ wide)
    return float(np.sqrt(squares))


def sigmoid(values: Vector) -> Vector:
    result: Vector = 0.5 * (1 + np.tanh(0.5 * values))
    return result
