"""Reads a file, or rows in memory, into `Records`.

Each format gives a `Table` of raw cells, and `interpret` decides what they mean, so that every
format follows the same rules.
"""

from pathlib import Path

from robfed_client.reading.archive import read_archive
from robfed_client.reading.delimited import delimited_rows
from robfed_client.reading.grid import gather
from robfed_client.reading.interpret import interpret
from robfed_client.reading.memory import records_from
from robfed_client.reading.parquet import read_parquet
from robfed_client.reading.workbook import workbook_rows
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

__all__ = ["read_table", "records_from"]

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_UNREAD = {".7z", ".bz2", ".gz", ".json", ".jsonl", ".npy", ".pickle", ".pkl", ".xz", ".zip"}


def read_table(path: Path, settings: TableSettings, *, schema: Schema | None = None) -> Records:
    """Reads CSV, TSV, Parquet, xlsx or npz, and raises `InputError` rather than guess.

    With `schema`, reads rows for a known model: the label is optional, other columns are ignored,
    and a file with no header is matched by position.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        path.open("rb").close()
        if suffix in _UNREAD:
            raise InputError(
                f"{path}: {suffix} files are not read. Save it as CSV, TSV, Parquet, xlsx or npz."
            )
        if suffix == ".npz":
            return read_archive(path, settings, schema)
        if suffix in {".parquet", ".pq"}:
            table = read_parquet(path)
        elif suffix in _WORKBOOKS:
            table = gather(str(path), workbook_rows(path, settings), settings, schema)
        else:
            with delimited_rows(path, settings) as (rows, delimiter, line_counts):
                table = gather(str(path), rows, settings, schema, delimiter, line_counts)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    return interpret(table, settings, schema)
