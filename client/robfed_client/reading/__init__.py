"""Reads a file, or rows in memory, into `Records`.

Each format gives a `Table` of raw cells, and `interpret` decides what they mean, so that every
format follows the same rules.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robfed_client.reading.archive import LabelledMatrix, open_archive, read_matrix
from robfed_client.reading.bulk import gather_text
from robfed_client.reading.delimited import open_delimited
from robfed_client.reading.formats import opening
from robfed_client.reading.grid import find_grid, gather
from robfed_client.reading.interpret import interpret
from robfed_client.reading.memory import records_from
from robfed_client.reading.parquet import read_parquet
from robfed_client.reading.table import Table
from robfed_client.reading.workbook import workbook_rows
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.errors import ToldError

__all__ = ["open_content", "read_table", "records_from"]


def read_table(
    path: Path, settings: TableSettings, *, schema: Schema | None = None, may_be_empty: bool = False
) -> Records:
    """Reads CSV, TSV, Parquet, xlsx or npz, and raises `InputError` rather than guess.

    With `schema`, reads rows for a known model: the label is optional, other columns are ignored,
    and a file with no header is matched by position. With `may_be_empty`, `data.where` need not
    select any row.
    """
    with open_content(Path(path), settings, schema) as content:
        if isinstance(content, Records):
            return content
        if isinstance(content, LabelledMatrix):
            return read_matrix(Path(path), content, settings, schema)
        records = interpret(content, settings, schema)
    if not (len(records) or may_be_empty):
        cause = "data.where selects no row that has a label"
        raise ToldError(f"{path}: {cause}.", cause)
    return records


@contextmanager
def open_content(
    path: Path, settings: TableSettings, schema: Schema | None = None
) -> Iterator[Table | Records | LabelledMatrix]:
    """Provides what a file holds, with no cell interpreted yet. Its text may be read on demand."""
    with opening(path) as form:
        if form == "archive":
            yield open_archive(path, settings, needs_labels=schema is None)
        elif form == "parquet":
            yield read_parquet(path)
        elif form == "workbook":
            yield gather(find_grid(str(path), workbook_rows(path, settings), settings, schema))
        else:
            with open_delimited(path, settings) as file:
                grid = find_grid(str(path), file.rows, settings, schema, file.delimiter)
                yield gather_text(file, grid, settings, schema)
