"""A cap on client weights, which rest on what clients say about themselves."""

from typing import Any

import numpy as np

from robfed_common.arrays import Matrix, Vector


def cap_weights(weights: Vector, max_byzantine: int) -> Vector:
    """Lowers the largest weights until any f clients hold at most midway between f/n and a half.

    The result sums to one.
    """
    count = len(weights)
    weights = weights / weights.sum()
    allowed = (max_byzantine / count + 0.5) / 2
    if 2 * max_byzantine >= count:
        return np.full(count, 1 / count)
    descending = np.sort(weights)[::-1]
    if descending[:max_byzantine].sum() <= allowed:
        return np.asarray(weights)
    # For each k, find the ceiling at which the f largest weights hold exactly their allowance, if
    # the k largest are cut to it.
    cut = np.arange(1, count)
    rest = descending[::-1].cumsum()[::-1][1:]
    rest_of_top = np.maximum(rest - descending[max_byzantine:].sum(), 0)
    slopes = np.minimum(cut, max_byzantine) - allowed * cut
    ceilings = (allowed * rest - rest_of_top) / np.where(slopes > 0, slopes, np.inf)
    fits = ceilings >= descending[1:] * (1 - 1e-12)
    capped = np.minimum(weights, ceilings[fits.argmax()])
    return np.asarray(capped / capped.sum())


def honest_bound(values: Matrix, max_byzantine: int) -> Any:
    """Returns the (f + 1)-th largest value along the first axis.

    At least one honest client's value reaches it.
    """
    return np.sort(values, axis=0)[max(len(values) - 1 - max_byzantine, 0)]
