"""The largest eigenvalue of a covariance, without the n³ cost of finding them all."""

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.randomness import generator

# This many steps tell apart eigenvalues that differ by 1%. If they are closer, either will do.
LANCZOS_STEPS = 48


def top_eigenpair(matrix: Matrix) -> tuple[float, Vector]:
    """Returns a positive semi-definite matrix's largest eigenvalue, and its unit eigenvector."""
    if len(matrix) <= 2 * LANCZOS_STEPS:
        values, vectors = np.linalg.eigh(matrix)
        return values[-1], vectors[:, -1]
    basis = _krylov_basis(matrix / max(matrix.diagonal().max(), 1e-300))
    values, vectors = np.linalg.eigh(basis @ matrix @ basis.T)
    return values[-1], vectors[:, -1] @ basis


def _krylov_basis(matrix: Matrix) -> Matrix:
    """Returns orthonormal rows that span v, Mv, M²v and so on."""
    basis = np.empty((LANCZOS_STEPS, len(matrix)))
    vector = generator(0, "lanczos").standard_normal(len(matrix))
    for step in range(LANCZOS_STEPS):
        for _ in range(2):  # one projection leaves too much rounding error
            vector -= basis[:step] @ vector @ basis[:step]
        length = np.sqrt(vector @ vector)
        if length < 1e-14:
            return basis[:step]
        basis[step] = vector / length
        vector = matrix @ basis[step]
    return basis
