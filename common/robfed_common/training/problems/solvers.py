"""Linear algebra that needs a matrix only through its products with vectors."""

from collections.abc import Callable

import numpy as np

from robfed_common.arrays import Vector, norm

Product = Callable[[Vector], Vector]


def conjugate_gradients(
    product: Product, target: Vector, *, damping: float, iterations: int, tolerance: float
) -> Vector:
    """Solves (H + damping) d = target until the residual is `tolerance` times the target.

    At the first direction of negative curvature it returns what it has, or the target itself if it
    has nothing yet. Either way ⟨d, target⟩ > 0, so −d still leads downhill.
    """
    solution = np.zeros_like(target)
    residual = direction = target
    squared_residual = float(residual @ residual)
    goal = tolerance**2 * squared_residual
    for iteration in range(iterations):
        if squared_residual <= goal:
            break
        image = product(direction) + damping * direction
        curvature = float(direction @ image)
        # Negative curvature cancels half the damping or more.
        if curvature <= damping / 2 * float(direction @ direction):
            return solution if iteration else target
        step = squared_residual / curvature
        solution = solution + step * direction
        residual = residual - step * image
        previous, squared_residual = squared_residual, float(residual @ residual)
        direction = residual + squared_residual / previous * direction
    return solution


def largest_eigenvalue(product: Product, start: Vector, iterations: int) -> float:
    """Estimates the largest absolute eigenvalue by power iteration, approaching it from below."""
    vector, size = start, norm(start)
    for _ in range(iterations):
        if size == 0:
            break
        vector = product(vector / size)
        size = norm(vector)
    return size
