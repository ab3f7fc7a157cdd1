"""What a regression needs of one site. Each figure is a sum over rows, so sites' figures add up."""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector

# With fewer clusters, sandwich errors are far too small (Cameron and Miller, 2015).
MIN_CLUSTERS = 30


@dataclass(frozen=True)
class Likelihood:
    """A site's sums at some coefficients. `meat` is Σ uu' over rows' or persons' scores u.

    Only sandwich errors need it, and it is 0 unless it was asked for.

    With site effects, the first coefficient is the site's own intercept, at `own[0]`, and the other
    terms are centred at `own[1:]`, which makes them orthogonal to it.
    """

    log_likelihood: float
    score: Vector
    information: Matrix
    meat: Matrix
    own: Vector


CACHED_CELLS = 2**18  # few enough to stay in the cache between two passes


def gram(design: Matrix, factors: Vector) -> Matrix:
    """Returns Σ (f x) (f x)' over the rows x and their factors f, without copying the design."""
    total, step = np.zeros((design.shape[1],) * 2), max(CACHED_CELLS // design.shape[1], 256)
    for start in range(0, len(design), step):
        scaled = factors[start : start + step, None] * design[start : start + step]
        total += scaled.T @ scaled
    return total


def meat(scores: Matrix, clusters: Indices | None) -> Matrix:
    if clusters is not None:
        scores = np.column_stack([np.bincount(clusters, column) for column in scores.T])
    return np.asarray(scores.T @ scores)
