"""Reads a file, or rows in memory, into `Records`.

Each format gives a `Table` of raw cells, and `interpret` decides what they mean, so that every
format follows the same rules.
"""

from pathlib import Path

from robfed_client.reading.archive import read_archive
from robfed_client.reading.delimited import delimited_rows
from robfed_client.reading.formats import opening
from robfed_client.reading.grid import gather
from robfed_client.reading.interpret import interpret
from robfed_client.reading.memory import records_from
from robfed_client.reading.parquet import read_parquet
from robfed_client.reading.workbook import workbook_rows
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.errors import ToldError

__all__ = ["read_table", "records_from"]


def read_table(
    path: Path, settings: TableSettings, *, schema: Schema | None = None, may_be_empty: bool = False
) -> Records:
    """Reads CSV, TSV, Parquet, xlsx or npz, and raises `InputError` rather than guess.

    With `schema`, reads rows for a known model: the label is optional, other columns are ignored,
    and a file with no header is matched by position. With `may_be_empty`, `data.where` need not
    select any row.
    """
    path = Path(path)
    with opening(path) as form:
        if form == "archive":
            return read_archive(path, settings, schema)
        if form == "parquet":
            table = read_parquet(path)
        elif form == "workbook":
            table = gather(str(path), workbook_rows(path, settings), settings, schema)
        else:
            with delimited_rows(path, settings) as (rows, delimiter, line_counts):
                table = gather(str(path), rows, settings, schema, delimiter, line_counts)
    records = interpret(table, settings, schema)
    if not (len(records) or may_be_empty):
        cause = "data.where selects no row that has a label"
        raise ToldError(f"{path}: {cause}.", cause)
    return records
