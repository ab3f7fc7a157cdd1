"""A table from a Parquet file."""

from pathlib import Path
from typing import Any

import numpy as np

from robfed_client.reading.database import connect, literal
from robfed_client.reading.table import Table, as_cells, check_size, counted
from robfed_common.errors import InputError

_SOURCE = "read_parquet(?, hive_partitioning = false)"
_EXACT = ("decimal", "integer", "int")


def read_parquet(path: Path) -> Table:
    import duckdb

    columns = []
    try:
        with connect() as database:
            file = [literal(path)]

            def fetch(selection: str) -> list[Any]:
                result = database.execute(f"SELECT {selection} FROM {_SOURCE}", file)
                return list(result.fetchnumpy().values())

            [(rows,)] = database.execute(f"SELECT count(*) FROM {_SOURCE}", file).fetchall()
            fields = database.execute(f"SELECT * FROM {_SOURCE} LIMIT 0", file).description
            check_size(str(path), rows, len(fields))
            # Fetch a few columns at a time, so that the file is never in memory twice over.
            step = max(1, 2**22 // max(rows, 1))
            for first in range(0, len(fields), step):
                batch = fields[first : first + step]
                selection = ", ".join(
                    _select(place, field[1].id) for place, field in enumerate(batch, first + 1)
                )
                arrays = fetch(selection)
                for place, (field, array) in enumerate(zip(batch, arrays, strict=True), first + 1):
                    if field[1].id.endswith(_EXACT) and (np.abs(array) >= 2**53).any():
                        [array] = fetch(_select(place, "varchar"))  # a float would merge codes
                    if not field[0].startswith("__index_level_"):  # pandas' row labels
                        columns.append((field[0], as_cells(array)))
    except (duckdb.Error, RuntimeError, UnicodeError) as error:  # garbled text raises the last two
        raise InputError(f"{path} is damaged or is not a Parquet file. Export it again.") from error
    return Table(str(path), columns, counted(rows))


def _select(place: int, kind: str) -> str:
    """Returns the SQL that selects one column, with its nulls filled.

    Columns are picked by position, so that no name from the file enters the query.
    """
    if kind == "float":
        return f"coalesce(#{place}, 'NaN'::FLOAT) AS c{place}"
    if kind == "blob":
        return f"coalesce(#{place}, ''::BLOB) AS c{place}"
    if kind == "double" or kind.endswith(_EXACT):
        return f"coalesce(#{place}::DOUBLE, 'NaN') AS c{place}"
    if kind == "boolean":
        return f"CASE #{place} WHEN true THEN 'True' WHEN false THEN 'False' ELSE '' END c{place}"
    return f"coalesce(#{place}::VARCHAR, '') AS c{place}"
