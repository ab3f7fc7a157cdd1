"""Linear algebra that needs a matrix only through its products with vectors."""

from collections.abc import Callable

import numpy as np

from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.randomness import generator

Product = Callable[[Vector], Vector]

# A randomised search for axes looks for this many more than it returns.
OVERSAMPLING = 8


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


def principal_axes(product: Callable[[Matrix], Matrix], size: int, count: int) -> Matrix:
    """Estimates the leading eigenvectors, each times the root of its eigenvalue, as (size, count).

    The matrix must be positive semi-definite, and its rows of zeros stay so. This is the randomised
    Nyström method (Halko, Martinsson and Tropp, 2011).
    """
    probes = generator(0, "axes").standard_normal((size, min(count + OVERSAMPLING, size)))
    basis, _ = np.linalg.qr(product(probes))
    images = product(basis)
    values, vectors = np.linalg.eigh(basis.T @ images)
    is_real = values > max(1e-7 * values[-1], 0)  # the others are rounding
    factor = images @ (vectors * is_real / np.sqrt(np.where(is_real, values, 1)))
    _, rotation = np.linalg.eigh(factor.T @ factor)
    return np.asarray(factor @ rotation[:, ::-1][:, :count])
