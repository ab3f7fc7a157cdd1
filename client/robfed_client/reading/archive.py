"""Records from an npz archive: a matrix with labels, an array for each column, or saved records."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.amendments import recoded
from robfed_client.reading.derivation import KeptRows, refuse_expressions
from robfed_client.reading.features import FeatureReader
from robfed_client.reading.interpret import inspected_labels, with_known_labels
from robfed_client.reading.labels import drop_unlabelled, unmatched_labels
from robfed_client.reading.marks import Marks
from robfed_client.reading.matrix import matrix_records
from robfed_client.reading.memory import records_from
from robfed_client.reading.table import Cells, Table, as_cells, check_size, counted
from robfed_common.arrays import Arrays
from robfed_common.data.facts import Inspection
from robfed_common.data.limits import MAX_CELLS
from robfed_common.data.records import Records
from robfed_common.data.records_file import DAMAGE, MANIFEST, load_records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing
from robfed_common.errors import InputError

_LABEL_NAMES = ("y", "labels", "label", "target")


class LabelledMatrix(NamedTuple):
    """A ready-made matrix, with the name and the cells of its label if it has one."""

    matrix: NDArray[Any]
    label: tuple[str, Cells] | None


def read_matrix(
    path: Path, content: LabelledMatrix, settings: TableSettings, schema: Schema | None
) -> Records:
    """Reads the matrix and the labels of an npz archive."""
    if schema is None:
        records = matrix_records(str(path), content.matrix)
    else:
        records = records_from(content.matrix, schema, settings, origin=str(path))
    if content.label is None:
        return records
    return with_labels(records, *content.label, settings, schema)


def open_archive(
    path: Path, settings: TableSettings, *, needs_labels: bool
) -> Records | Table | LabelledMatrix:
    """Returns what an archive holds, without looking at any value."""
    arrays = _load(path)
    if arrays is None:
        refuse_expressions(path, settings)
        return load_records(path)
    ignored = set(map(column_key, settings.ignore)) - {column_key(settings.group or "")}
    ignored -= set(map(column_key, settings.sources))
    arrays = {name: array for name, array in arrays.items() if column_key(name) not in ignored}
    if all(array.ndim == 1 for array in arrays.values()):
        return _table(path, arrays, settings)
    refuse_expressions(path, settings)
    if settings.group or settings.rename or settings.factors or settings.offsets:
        raise InputError(
            f"{path} holds a matrix, which is used as it is. `group`, `rename`, `factors` and "
            "`offsets` need named columns."
        )
    wanted = (column_key(settings.label),) if settings.label else _LABEL_NAMES
    label = next((name for name in arrays if column_key(name) in wanted), None)
    matrices = [array for name, array in arrays.items() if array.ndim > 1 and name != label]
    if len(matrices) != 1 or (label is None and needs_labels):
        raise InputError(
            f"{path} holds {listing(arrays)}, and should hold one matrix and its labels, as from "
            "numpy.savez(file, X=X, y=y). See data.label and data.ignore."
        )
    if label is None:
        return LabelledMatrix(matrices[0], None)
    if arrays[label].shape not in {(rows := len(matrices[0]),), (rows, 1)}:
        raise InputError(
            f"{path}: {label!r} has the shape {arrays[label].shape}, and should have one label for "
            f"each of the {rows:,} rows."
        )
    return LabelledMatrix(matrices[0], (label, as_cells(arrays[label].ravel())))


def with_labels(
    records: Records, label: str, cells: Cells, settings: TableSettings, schema: Schema | None
) -> Records:
    """Returns the records with `cells` as their labels. `label` names the cells' column."""
    table = Table(records.origin, [], records.numbers)
    cells = recoded(table.place(label), label, cells, settings, is_training=schema is None)
    reader = FeatureReader(table, settings, Marks({}, None))
    records = replace(
        records, inspection=Inspection(unmatched_labels=unmatched_labels(cells, settings))
    )
    if schema:
        return with_known_labels(records, reader, label, cells, schema)
    labels = inspected_labels(reader, label, cells, None, KeptRows()).labels
    return drop_unlabelled(replace(records, labels=labels))


def _load(path: Path) -> Arrays | None:
    """Returns an archive's arrays, or None if `Records.save` wrote it."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if MANIFEST in archive:
                return None
            if archive.zip and sum(part.file_size for part in archive.zip.filelist) > 8 * MAX_CELLS:
                raise InputError(f"{path} is over the limit of {MAX_CELLS:,} cells.")
            arrays = {name: np.asarray(array) for name, array in archive.items()}
        # NumPy does not check that its strings are Unicode.
        for text in (array for array in arrays.values() if array.dtype.kind == "U"):
            text.astype(text.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
        return arrays
    except (*DAMAGE, MemoryError) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are never unpickled. "
            "Save arrays of numbers or of strings (array.astype(str)) with numpy.savez."
        ) from error


def _table(path: Path, arrays: Arrays, settings: TableSettings) -> Table:
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) != 1:
        raise InputError(f"{path} should hold a matrix and labels, or columns of one length.")
    [rows] = lengths
    check_size(str(path), rows, len(arrays))
    columns = [(name, as_cells(array, settings.decimal)) for name, array in arrays.items()]
    return Table(str(path), columns, counted(rows))
