"""Reads a site's file as differential privacy needs: each row on its own.

How a cell is read depends only on that cell, on the settings and on the file's header, and no row
can make the reading fail. A row that does not fit is left out, and a doubtful cell is missing. The
records' findings say so, and they stay at the site.

A column's kind is not decided here. One with both numbers and words is `Mixed`, and the noisy
profiles choose between them.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from robfed_client.reading.amendments import recoded
from robfed_client.reading.archive import LabelledMatrix, open_archive
from robfed_client.reading.by_row.cells import CellReader
from robfed_client.reading.by_row.layout import sheet_table, text_table
from robfed_client.reading.columns import label_key, named_columns, read_groups
from robfed_client.reading.derivation import Deriver, for_training
from robfed_client.reading.formats import opening
from robfed_client.reading.labels import drop_unlabelled
from robfed_client.reading.matrix import matrix_records
from robfed_client.reading.parquet import read_parquet
from robfed_client.reading.table import Table, counted
from robfed_common.data.facts import Inspection
from robfed_common.data.limits import MAX_MAGNITUDE
from robfed_common.data.records import Records
from robfed_common.data.settings import TableSettings


def read_by_row(path: Path, settings: TableSettings) -> Records:
    """Reads a file of training rows. The result may have no rows."""
    findings: list[str] = []
    content = open_by_row(path, settings, findings)
    if isinstance(content, Records):
        return content
    if isinstance(content, Table):
        records = _table_records(CellReader(content, settings, findings))
    else:
        table = Table(str(path), [], counted(len(content.matrix)))
        records = _matrix_records(content, CellReader(table, settings, findings))
    return replace(
        drop_unlabelled(records), inspection=Inspection(findings=tuple(dict.fromkeys(findings)))
    )


def open_by_row(
    path: Path, settings: TableSettings, findings: list[str]
) -> Table | Records | LabelledMatrix:
    """Returns what a file holds, with no cell interpreted yet."""
    with opening(path) as form:
        if form == "archive":
            return open_archive(path, settings, needs_labels=True)
        if form == "parquet":
            return read_parquet(path)
        return (sheet_table if form == "workbook" else text_table)(path, settings, findings)


def _table_records(reader: CellReader) -> Records:
    table, settings = reader.table, reader.settings
    columns, left_out = named_columns(table, settings, None)
    deriver = Deriver(table, settings, reader.feature, reader.findings.append)
    kept = for_training(deriver, columns, left_out)
    label, cells = columns.pop(label_key(table, columns, settings))
    features = {name: reader.feature(name, cells) for name, cells in columns.values()}
    labels, groups = reader.labels(label, cells), read_groups(left_out, settings)
    records = Records(features, labels, table.numbers, table.origin, label, groups)
    records = replace(records, rows_read=len(records), filtered=kept.left_out)
    return records if kept.flags is None else records.take(np.flatnonzero(kept.flags))


def _matrix_records(content: LabelledMatrix, reader: CellReader) -> Records:
    assert content.label is not None
    table, (label, cells) = reader.table, content.label
    shape, dtype = content.matrix.shape, content.matrix.dtype
    # A row of zeros has the matrix's type and width checked, and no value.
    width = matrix_records(table.origin, np.zeros((1, *shape[1:]), dtype)).features.shape[1]  # type: ignore[union-attr]
    matrix = content.matrix.reshape(len(table.numbers), width)
    cells = recoded(table.place(label), label, cells, reader.settings, is_training=True)
    records = Records(matrix, reader.labels(label, cells), table.numbers, table.origin)
    ends = (matrix.min(axis=1).astype(np.float64), matrix.max(axis=1).astype(np.float64))
    if (is_usable := (np.abs(ends) <= MAX_MAGNITUDE).all(axis=0)).all():
        return records
    reader.findings.append(
        f"{table.origin}: rows with NaN or a huge number are left out: {(~is_usable).sum():,}, "
        f"the first being row {is_usable.argmin() + 1}."
    )
    return records.take(np.flatnonzero(is_usable))
