"""The weighted geometric median, found from the Gram matrix alone."""

import numpy as np

from robfed_common.aggregation.points import Points
from robfed_common.arrays import Vector

TOLERANCE = 1e-10
MAX_ITERATIONS = 10_000

# Distances under this share of the points' extent are rounding error.
RESOLUTION = 1e-7


def geometric_median(points: Points) -> Vector:
    """Returns the coefficients of the point with the least weighted sum of distances."""
    distances = np.sqrt(points.squared_distances)
    centre = int(points.centred_gram.diagonal().argmin())
    nearest_half = distances[centre].argsort(kind="stable")[: len(points) // 2 + 1]
    extent = distances[centre, nearest_half[-1]]
    floor = max(RESOLUTION * extent, 1e-150)

    # The iteration only creeps towards a median that is one of the points, so test for that first.
    apart = distances > floor
    pulls = np.divide(points.weights, distances, out=np.zeros_like(distances), where=apart)
    pulls -= np.diag(pulls.sum(axis=1))
    squared_pull = ((pulls @ points.centred_gram) * pulls).sum(axis=1)
    held = ~apart @ points.weights
    slack = np.where(distances[centre] <= 1e3 * extent, held**2 - squared_pull, -1)
    if slack.max() > TOLERANCE:
        coefficients = points.weights * ~apart[slack.argmax()]
        return np.asarray(coefficients / coefficients.sum())

    # Start from the nearest half. From the mean, one far point would use up all the precision.
    coefficients = np.zeros(len(points))
    coefficients[nearest_half] = 1 / len(nearest_half)
    tolerance = max(TOLERANCE, 0.1 * float(np.finfo(points.replies.dtype).eps))
    for _ in range(MAX_ITERATIONS):
        gaps = np.sqrt(points.squared_distances_to(coefficients))
        moved = points.weights / np.maximum(gaps, floor)
        moved /= moved.sum()
        change, coefficients = moved - coefficients, moved
        if change.dot(points.centred_gram).dot(change) <= (tolerance * extent) ** 2:
            break
    return np.asarray(coefficients)
