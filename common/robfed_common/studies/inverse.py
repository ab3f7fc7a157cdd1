"""The inverse of an information matrix that may be singular."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector

# A direction with less than this share of its terms' own information counts as having none.
SINGULAR = 1e-10
# A scaled term with no more information than this has none.
EMPTY = 1e-13


@dataclass(frozen=True)
class Inverse:
    """A generalised inverse of an information matrix, and the directions that it leaves open."""

    matrix: Matrix
    null: Matrix

    @classmethod
    def of(cls, information: Matrix, free: Vector) -> Self:
        """Inverts the information over the terms where `free` is 1, holding the others at zero."""
        places, diagonal = np.flatnonzero(free), information.diagonal()
        # Jacobi scaling, so that a rare level is not taken for an empty one.
        is_empty = diagonal <= EMPTY
        scales = np.where(is_empty, 0, diagonal.clip(1e-100) ** -0.5)
        values, found = np.linalg.eigh((scales[:, None] * information * scales)[places][:, places])
        axes = np.zeros((len(free), len(places)))
        axes[places] = np.where(is_empty, 1, scales)[places, None] * found
        is_null = values <= SINGULAR * max(values.max(initial=0), 1)
        kept, null = axes[:, ~is_null], axes[:, is_null]
        return cls(kept / values[~is_null] @ kept.T, null / np.linalg.norm(null, axis=0))

    def determines(self, combinations: Matrix) -> NDArray[np.bool_]:
        """Returns whether each row's combination of the coefficients can be estimated."""
        units = combinations / np.linalg.norm(combinations, axis=1, keepdims=True)
        return np.asarray(np.abs(units @ self.null).max(axis=1, initial=0) < 1e-6)
