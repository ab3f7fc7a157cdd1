"""The label column: its spellings, its mapping to classes, and rows that lack it."""

import logging
from dataclasses import replace

import numpy as np

from robfed_client.reading.categories import check_lengths, read_categories
from robfed_client.reading.numbers import GAPS
from robfed_client.reading.table import Cells, Table
from robfed_common.data.facts import MIN_ROWS
from robfed_common.data.limits import MAX_CLASSES, MAX_ROWS
from robfed_common.data.profile import is_identifier
from robfed_common.data.records import Categorical, Records, is_present
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

_REMEDY = (
    "Name the column of classes in data.label; by default it is the last. "
    'To predict a number, set task.kind = "regress".'
)


def read_labels(
    table: Table, name: str, cells: Cells, settings: TableSettings, schema: Schema | None
) -> Categorical:
    """Reads the label column as classes, mapped by data.labels.

    With `schema` nothing is refused here, since a prediction has no use for the labels.
    """
    named = {*settings.labels, *(settings.classes or ()), *(schema.classes if schema else ())}
    gaps = (GAPS | set(settings.missing)) - named
    labels = read_categories(
        cells, gaps, MAX_ROWS if schema else MAX_CLASSES + len(settings.labels)
    )
    if labels is not None:
        labels = labels.renamed([settings.labels.get(value, value) for value in labels.values])
        if schema:
            return labels
    if labels is None or len(labels.values) > MAX_CLASSES:
        raise InputError(
            f"{table.place(name)} is over the limit of {MAX_CLASSES:,} classes. {_REMEDY}"
        )
    if not labels.values:
        raise InputError(f"{table.place(name)} holds no labels. {_REMEDY}")
    if is_identifier(labels) and not settings.classes:
        raise InputError(f"{table.place(name)} has a new label in nearly every row. {_REMEDY}")
    check_lengths(table, name, labels, _REMEDY)
    return labels


def unmatched_labels(cells: Cells, settings: TableSettings) -> tuple[str, ...]:
    """Returns the keys of data.labels that hardly any cell has. Another site may well have them."""
    if not settings.labels or (raw := read_categories(cells, (), MAX_ROWS)) is None:
        return ()
    counts = dict(zip(raw.values, raw.counts(), strict=True))
    return tuple(key for key in settings.labels if counts.get(key, 0) < MIN_ROWS)


def drop_unlabelled(records: Records) -> Records:
    assert records.labels is not None
    lacking = ~is_present(records.labels)
    if not lacking.any():
        return records
    log.warning(
        "%s: rows with no label are left out: %d, the first being row %d.",
        records.origin,
        lacking.sum(),
        records.numbers[lacking][0],
    )
    return replace(records.take(np.flatnonzero(~lacking)), unlabelled=int(lacking.sum()))
