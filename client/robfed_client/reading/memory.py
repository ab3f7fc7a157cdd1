"""Records from rows that a Python caller already holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robfed_client.reading.interpret import interpret
from robfed_client.reading.matrix import matrix_records
from robfed_client.reading.names import names_by_position
from robfed_client.reading.table import Table, as_cells, counted
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError

_FORMS = "Give a 2-D array, a list of dicts, a dict of columns or a data frame."


def records_from(
    rows: Any, schema: Schema, settings: TableSettings | None = None, *, origin: str = "the input"
) -> Records:
    """Reads a 2-D array (by position), a list of dicts, a dict of columns or a data frame."""
    settings = settings or TableSettings()
    sparse = hasattr(rows, "tocsr")
    if isinstance(rows, Mapping) and not rows:
        raise InputError(f"{origin} has no columns. {_FORMS}")
    if not schema.columns:
        return matrix_records(origin, rows if sparse else _array(rows, None))
    columns = _named_columns(rows)
    if columns is None:
        array = _array(rows.toarray() if sparse else rows, object)
        array = array.reshape(len(array), -1)
        names = names_by_position(origin, array.shape[1], settings, schema)
        columns = list(zip(names, array.T, strict=True))
    arrays = [(name, _column(values)) for name, values in columns]
    if len({array.shape for _, array in arrays}) != 1 or arrays[0][1].ndim != 1:
        raise InputError(f"The columns of {origin} must be lists of one length. {_FORMS}")
    cells = [(name, as_cells(array, settings.decimal)) for name, array in arrays]
    return interpret(Table(origin, cells, counted(len(arrays[0][1]))), settings, schema)


def _named_columns(rows: Any) -> list[tuple[str, Any]] | None:
    if isinstance(rows, Mapping) and all(v is None or np.isscalar(v) for v in rows.values()):
        rows = [rows]
    if isinstance(rows, Mapping):
        return [(str(name), values) for name, values in rows.items()]
    if hasattr(rows, "columns"):
        names = list(getattr(rows, "column_names", rows.columns))
        numbered = names == list(range(len(names)))  # a frame made from an array
        return None if numbered else [(str(name), rows[name]) for name in names]
    if isinstance(rows, np.ndarray) and rows.dtype.names:
        return [(name, rows[name]) for name in rows.dtype.names]
    if isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        keyed = [{column_key(str(name)): value for name, value in row.items()} for row in rows]
        keys = dict.fromkeys(key for row in keyed for key in row)
        return [(key, [row.get(key) for row in keyed]) for key in keys]
    return None


def _column(values: Any) -> Any:
    # NumPy would turn a list that mixes True with 1.5, or numbers with words, into one type.
    return np.asarray(values, dtype=None if hasattr(values, "__array__") else object)


def _array(rows: Any, list_type: type | None) -> Any:
    try:
        array = np.asarray(rows, dtype=None if hasattr(rows, "__array__") else list_type)
    except ValueError as error:
        raise InputError(f"The rows differ in length. {_FORMS}") from error
    if array.ndim < 2 or not array.size:
        raise InputError(
            f"Expected rows of equal length, and got the shape {array.shape}. {_FORMS}"
        )
    return array
