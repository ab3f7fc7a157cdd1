"""Turns a table of raw cells into records, by deciding on its label and its features."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.amendments import column_settings, converted
from robfed_client.reading.columns import Columns, label_key, named_columns, read_groups, require
from robfed_client.reading.derivation import Deriver, KeptRows, for_training
from robfed_client.reading.features import FeatureReader
from robfed_client.reading.inspection import Inspector
from robfed_client.reading.labels import drop_unlabelled, read_labels, unmatched_labels
from robfed_client.reading.marks import Marks
from robfed_client.reading.table import UNCALCULATED, Cells, Table, Text
from robfed_common.data.facts import Inspection, Trait
from robfed_common.data.limits import MAX_SITE_CATEGORIES
from robfed_common.data.profile import is_identifier
from robfed_common.data.records import Categorical, Column, Records, is_present
from robfed_common.data.schema import NumberColumn, Schema, SchemaColumn
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_LABEL_NAMES = frozenset({"class", "diagnosis", "label", "outcome", "target", "y"})
_USUAL_CLASSES = 10


def interpret(table: Table, settings: TableSettings, schema: Schema | None) -> Records:
    """Reads a table's cells as features and labels, following `schema` if there is one.

    It empties `table.columns`, so that each column's text is freed once it has been read. There
    are no records if `data.where` selects no row that has a label.
    """
    if not len(table.numbers):
        raise InputError(f"{table.origin} has a header and no rows.")
    columns, left_out = named_columns(table, settings, schema)
    categorical = settings.categorical_keys.union(
        column_key(column.name)
        for column in (schema.columns if schema else ())
        if column.kind == "category"
    )
    marks = Marks.among(dict(columns.values()), categorical, table.delimiter)
    reader = FeatureReader(table, settings, marks)
    groups = read_groups(left_out, settings)
    deriver = Deriver(table, settings, partial(_source, reader, schema), _refuse)
    if schema is None:
        kept = for_training(deriver, columns, left_out)
        records = _training_records(reader, columns, left_out, groups and kept.of(groups), kept)
        records = drop_unlabelled(records)
    else:
        kept = deriver(columns, left_out, _derived_for(schema, settings, columns | left_out))
        records = replace(_known_records(reader, columns, schema), groups=groups)
        records = records if kept.flags is None else records.take(np.flatnonzero(kept.flags))
    return replace(records, rows_read=len(table.numbers), filtered=kept.left_out)


def _refuse(message: str) -> None:
    raise InputError(message)


def _source(reader: FeatureReader, schema: Schema | None, name: str, cells: Cells) -> Column:
    """Reads a column that an expression uses."""
    for agreed in schema.columns if schema else ():
        if column_key(agreed.name) == column_key(name):
            return _followed(reader, agreed, name, cells)
    column, _ = _for_column(reader, name, cells).discover(name, cells)
    if schema is None and isinstance(column, Categorical) and is_identifier(column):
        raise InputError(
            f"{reader.table.place(name)} has a new value in nearly every row, like an identifier. "
            "It stays at the site, so data.where and data.derive cannot use it."
        )
    return converted(reader.table.place(name), name, column, reader.settings)


def _derived_for(schema: Schema, settings: TableSettings, present: Columns) -> list[str]:
    """Returns the derived columns to work out for a known model.

    The label is optional, and a file that has a derived column already needs no sources for it.
    """

    def is_possible(name: str) -> bool:
        return all(column_key(source) in present for source in settings.inputs([name]))

    def is_wanted(name: str) -> bool:
        is_label = column_key(name) == column_key(settings.label or "")
        return is_possible(name) or not (is_label or column_key(name) in present)

    names = [*(column.name for column in schema.columns), *filter(None, [settings.label])]
    return [name for name in names if column_key(name) in settings.formulas and is_wanted(name)]


def _training_records(
    reader: FeatureReader,
    columns: Columns,
    left_out: Columns,
    groups: Categorical | None,
    kept: KeptRows,
) -> Records:
    table, settings = reader.table, reader.settings
    label, cells = columns.pop(label_key(table, columns, settings))
    inspector = inspected_labels(reader, label, cells, groups, kept)
    labels, unmatched = inspector.labels, unmatched_labels(kept.cells(cells), settings)
    if settings.label is None:
        _announce_label(table, label, labels, columns)
    for name, cells in left_out.values():
        inspector.ignored(name, kept.cells(cells))
    features: dict[str, Column] = {}
    for key in list(columns):
        name, cells = columns.pop(key)
        column, notation = _for_column(reader, name, cells).discover(name, cells)
        if Trait.DATES in notation:
            log.warning(
                "%s holds dates, which are read as numbers of days. If the model should not use "
                "them, list the column in data.ignore.",
                table.place(name),
            )
        features[name] = converted(table.place(name), name, kept.of(column), settings)
        inspector.feature(name, kept.cells(cells), features[name], notation)
        if kept.is_empty and is_present(column).any():
            inspector.unselected(name)
    sizes = {n: len(c.values) for n, c in features.items() if isinstance(c, Categorical)}
    if sum(sizes.values()) > MAX_SITE_CATEGORIES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        raise InputError(
            f"{table.origin} is over the limit of {MAX_SITE_CATEGORIES:,} categories in all. "
            f"List some of {listing(largest)} in data.ignore."
        )
    # Every column is a feature unless ignored, so list them to let the user notice a stray one.
    kinds = {"numbers": [name for name in features if name not in sizes], "categories": list(sizes)}
    read = "; ".join(f"{kind} in {listing(names, 15)}" for kind, names in kinds.items() if names)
    log.info("%s has %s rows, with %s.", table.origin, f"{len(table.numbers):,}", read)
    if kept.flags is not None:
        log.info("data.where keeps %s of them.", f"{np.count_nonzero(kept.flags):,}")
    inspection = inspector.result(unmatched)
    return Records(
        features, labels, kept.of(table.numbers), table.origin, label, groups, inspection
    )


def _for_column(reader: FeatureReader, name: str, cells: Cells) -> FeatureReader:
    """Returns a reader with the column's own settings, and refuses an uncalculated formula.

    The check is here because only a column that is used must have been calculated.
    """
    if isinstance(cells, Text) and cells.holds(UNCALCULATED):
        at = next(at for at, cell in enumerate(cells) if UNCALCULATED in cell)
        raise InputError(
            f"{reader.table.place(name, at)} holds a formula that was never calculated. Open the "
            "file in a spreadsheet and save it, or list the column in data.ignore."
        )
    return replace(reader, settings=column_settings(name, reader.settings))


def inspected_labels(
    reader: FeatureReader, name: str, cells: Cells, groups: Categorical | None, kept: KeptRows
) -> Inspector:
    """Reads the training labels, and returns an inspector that holds them and what they show."""
    start = reader.table.origin, reader.settings, reader.marks
    if reader.settings.label_type == "class":
        return Inspector(*start, kept.of(_classes(reader, name, cells, None)), groups)
    numbers, notation = _target(reader, name, cells)
    if np.isnan(numbers).all():
        raise InputError(f"{reader.table.place(name)} holds no labels. Check data.label.")
    inspector = Inspector(*start, kept.of(numbers), groups)
    inspector.target(name, kept.of(numbers), notation)
    return inspector


def with_known_labels(
    records: Records, reader: FeatureReader, name: str, cells: Cells, schema: Schema
) -> Records:
    """Returns the records with their labels, read as the schema has them.

    A prediction has no use for labels, so a fault in them is kept for whatever needs them.
    """
    if schema.target is None:
        return replace(records, labels=_classes(reader, name, cells, schema))
    try:
        numbers, _ = _target(replace(reader, learned=schema.target.notation), name, cells)
    except InputError as error:
        return replace(records, inspection=Inspection(findings=(str(error),)))
    return replace(records, labels=numbers)


def _classes(reader: FeatureReader, name: str, cells: Cells, schema: Schema | None) -> Categorical:
    return read_labels(reader.table, name, cells, _for_column(reader, name, cells).settings, schema)


def _target(reader: FeatureReader, name: str, cells: Cells) -> tuple[NDArray[np.float64], Trait]:
    numbers, notation = _for_column(reader, name, cells).target(name, cells)
    return np.asarray(converted(reader.table.place(name), name, numbers, reader.settings)), notation


def _followed(reader: FeatureReader, agreed: SchemaColumn, name: str, cells: Cells) -> Column:
    learned = agreed.notation if agreed.kind == "number" else 0
    column = replace(_for_column(reader, name, cells), learned=learned).follow(agreed, name, cells)
    return converted(reader.table.place(name), name, column, reader.settings)


def _announce_label(table: Table, name: str, labels: Column, others: Columns) -> None:
    """Says which column was taken by default, and loudly if it is a doubtful choice."""
    rival = column_key(name) not in _LABEL_NAMES and not _LABEL_NAMES.isdisjoint(others)
    doubtful, held = rival, "numbers"
    if isinstance(labels, Categorical):
        doubtful = rival or not 2 <= len(labels.values) <= _USUAL_CLASSES
        held = listing(labels.values, 3)
    log.log(
        logging.WARNING if doubtful else logging.INFO,
        "%s is taken as the label (%s), being the last. To choose another, set data.label.",
        table.place(name),
        held,
    )


def _known_records(reader: FeatureReader, columns: Columns, schema: Schema) -> Records:
    table, settings = reader.table, reader.settings
    agreed = list(schema.columns) or _matrix_columns(table, columns, settings, schema.width)
    require(table, [name for name, _ in columns.values()], [c.name for c in agreed], "the model")
    features = {c.name: _followed(reader, c, *columns.pop(column_key(c.name))) for c in agreed}
    # Of several columns that the model does not take, nothing says which is the label.
    spare = next(iter(columns)) if len(columns) == 1 else ""
    label = column_key(settings.label) if settings.label else spare
    if schema.target and not settings.label:
        label = column_key(schema.target.name) if schema.columns else spare
    records = Records(features, None, table.numbers, table.origin)
    if label in columns:
        records = with_known_labels(records, reader, *columns[label], schema)
    if schema.columns:
        return records
    matrix = np.column_stack([np.asarray(column) for column in features.values()])
    if np.isnan(matrix).any():
        row, place = np.argwhere(np.isnan(matrix))[0]
        raise InputError(
            f"{table.place(agreed[place].name, row)} is empty; this model fills no gaps."
        )
    return replace(records, features=matrix)


def _matrix_columns(
    table: Table, columns: Columns, settings: TableSettings, width: int
) -> list[NumberColumn]:
    """Returns the first `width` columns as features, in the table's order.

    A model that was trained on a ready-made matrix knows no names.
    """
    label = column_key(settings.label or "")
    names = [name for key, (name, _) in columns.items() if key != label]
    if len(names) not in ((width,) if label else (width, width + 1)):
        raise InputError(f"{table.origin} has {len(names)} columns, and the model takes {width}.")
    return [NumberColumn(name=name, mean=0, deviation=1, fill=0) for name in names[:width]]
