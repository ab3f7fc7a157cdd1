"""A regression's sums, of one site or of several."""

from dataclasses import dataclass
from operator import add
from typing import Self

import numpy as np

from robfed_common.arrays import Matrix, Vector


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


def _symmetric(triangle: Vector, size: int) -> Matrix:
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = triangle
    return matrix + np.triu(matrix, 1).T
