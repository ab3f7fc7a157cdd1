"""A regression's sums, of one site or of several, and what follows from them."""

from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector

# A direction with less than this share of its terms' own information counts as having none.
SINGULAR = 1e-10
# A scaled term with no more information than this has none.
EMPTY = 1e-13


@dataclass(frozen=True)
class Sums:
    """A regression's sums over the rows of one site or of several.

    `robfed_common.studies.likelihood` defines them. `own` has a meaning only for a single site.
    """

    sites: int  # the number that have complete cases
    rows: int
    persons: int
    events: float
    log_likelihood: float
    score: Vector
    information: Matrix
    meat: Matrix
    own: Vector

    @classmethod
    def of(cls, vector: Vector, size: int) -> Self:
        """Unpacks the reply to `LikelihoodSums`, for a model of `size` terms."""
        triangle = size * (size + 1) // 2
        totals, score, *triangles, own = np.split(vector, np.cumsum([5, size, triangle, triangle]))
        sites, rows, persons, events, log_likelihood = totals.tolist()
        information, meat = (_symmetric(each, size) for each in triangles)
        counts = round(sites), round(rows), round(persons), events, log_likelihood
        return cls(*counts, score, information, meat, own)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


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


def _symmetric(triangle: Vector, size: int) -> Matrix:
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = triangle
    return matrix + np.triu(matrix, 1).T
