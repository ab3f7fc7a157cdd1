"""Records from a data set that the problem's own code opens. Only the labels are kept."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from robfed_client.reading import read_table
from robfed_client.reading.archive import with_labels
from robfed_client.reading.derivation import refuse_expressions
from robfed_client.reading.table import as_cells, check_size, counted
from robfed_common.data.items import (
    UNLABELLED,
    Items,
    checksum,
    class_names,
    fetch,
    label_name,
    open_dataset,
)
from robfed_common.data.records import Categorical, Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import spell
from robfed_common.errors import InputError
from robfed_common.settings.plugins import load_function
from robfed_common.tasks.base import Task


def read_rows(
    path: Path,
    settings: TableSettings,
    task: Task,
    *,
    seed: int = 0,
    schema: Schema | None = None,
    may_be_empty: bool = False,
) -> Records:
    """Reads a table or, if the task says so, a data set."""
    if not task.reads_datasets:
        return read_table(path, settings, schema=schema, may_be_empty=may_be_empty)
    refuse_expressions(path, settings)
    if settings.group or settings.rename or settings.factors or settings.offsets:
        raise InputError(
            "With task.dataset there are no columns for `group`, `rename`, `factors` or `offsets`."
        )
    if (placeholders := task.own_records(path, seed)) is not None:
        return placeholders
    place, dataset = _open(path, task)
    if hasattr(dataset, "targets"):  # torchvision's convention, which spares loading every input
        labels = [label_name(dataset, label) for label in dataset.targets]
    else:
        labels = [fetch(dataset, place, index)[1] for index in range(len(dataset))]
    if len(labels) != len(dataset):
        raise InputError(f"{path} has {len(dataset):,} items and {len(labels):,} `targets`.")
    if not all(isinstance(label, str | int | float | None) for label in labels):
        raise InputError(
            f"{path}: each item's label must be one name or one number. For masks, sequences or "
            'several labels, write a robfed.Trainer and set task.kind = "trainer".'
        )
    items = Items.of(place, list(map(checksum, labels)))
    records = Records(items, None, counted(len(labels)), str(path), rows_read=len(labels))
    records = with_labels(records, settings.label or "label", as_cells(labels), settings, schema)
    own = (settings.labels.get(name, name) for name in map(spell, class_names(dataset)))
    classes = tuple(dict.fromkeys(settings.classes or own))
    if isinstance(records.labels, Categorical) and set(records.labels.seen()) <= set(classes):
        return replace(records, features=replace(cast(Items, records.features), classes=classes))
    return records


def read_unlabelled(path: Path, task: Task) -> Records:
    place, dataset = _open(path, task)
    items = Items.of(place, [UNLABELLED] * len(dataset))
    return Records(items, None, counted(len(dataset)), str(path))


def _open(path: Path, task: Task) -> tuple[str, Any]:
    """Opens a data set with the user's code, and returns its absolute path and the data set.

    The code is given only the path, since a kit's task.options could steer it to other files.
    """
    assert task.code is not None
    if not path.exists():
        raise InputError(f"Cannot read {path}: there is no such file or folder.")
    if not hasattr(problem := load_function(task.code), "dataset"):
        raise InputError(f"task.dataset needs {task.code} to have a static method dataset(path).")
    place = str(path.resolve())
    dataset = open_dataset(problem, place)
    if not len(dataset):
        raise InputError(f"{path} has no items.")
    check_size(str(path), len(dataset), 1)
    return place, dataset
