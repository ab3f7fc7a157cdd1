"""Records from a ready-made matrix, which is checked and otherwise used as it is."""

from typing import Any

import numpy as np

from robfed_client.reading.table import check_size, counted
from robfed_common.data.limits import MAX_MAGNITUDE, MAX_WIDTH
from robfed_common.data.records import Records
from robfed_common.errors import InputError


def matrix_records(origin: str, matrix: Any) -> Records:
    """Checks a matrix, and returns it as records with no labels.

    `matrix` is an array with a row or an image for each record, or a SciPy sparse matrix.
    """
    if 0 in matrix.shape:
        raise InputError(f"{origin} has no rows.")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{origin}: a matrix must hold numbers, not {matrix.dtype}.")
    dense = isinstance(matrix, np.ndarray)
    if dense:
        matrix = matrix.reshape(len(matrix), -1)
    else:
        from scipy.sparse import csr_array

        matrix = csr_array(matrix)
    rows, width = matrix.shape
    check_size(origin, rows, 1)
    if width > MAX_WIDTH:
        raise InputError(f"{origin} is over the limit of {MAX_WIDTH:,} features.")
    values = matrix if dense else matrix.data
    if (
        values.size
        and not -MAX_MAGNITUDE <= float(values.min()) <= float(values.max()) <= MAX_MAGNITUDE
    ):
        first = int(np.argmin(np.abs(values, dtype=np.float64) <= MAX_MAGNITUDE))
        row = first // width + 1 if dense else np.searchsorted(matrix.indptr, first, side="right")
        raise InputError(
            f"{origin}, row {row}: the matrix holds {values.flat[first]}. A matrix is used as it "
            "is; to have missing cells filled, give a table with named columns."
        )
    return Records(matrix, None, counted(rows), origin, rows_read=rows)
