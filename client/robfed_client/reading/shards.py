"""Reads a site's own files, and sets rows aside for validation and testing."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from robfed_common.data.records import MISSING, Categorical, Records, sort_keys
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_common.randomness import generator
from robfed_common.settings.features import Asset
from robfed_common.tasks.base import Task

log = logging.getLogger("robfed")


def read_shard(
    file: Path,
    validation_file: Path | None,
    *,
    tables: TableSettings,
    task: Task,
    held_out_share: float,
    seed: int,
    by_row: bool = False,
) -> Shard:
    """Reads a site's own files, and holds some rows out for testing.

    With `by_row`, as differential privacy needs, no row affects how another is read. Nothing is
    then held out, since in a stratified split one row could decide which part another goes to.

    The shard is empty if `data.where` selects no row.
    """
    # These modules' libraries are slow to import.
    from robfed_client.reading.by_row import read_by_row
    from robfed_client.reading.dataset import read_rows

    def read(path: Path, *, may_be_empty: bool = False) -> Records:
        if by_row and not task.reads_datasets:
            return read_by_row(path, tables)
        return read_rows(path, tables, task, seed=seed, may_be_empty=may_be_empty)

    random = generator(seed, "held out")
    held_out_share = 0 if by_row else held_out_share
    train = read(file, may_be_empty=True)
    if not len(train):
        return Shard(train)
    validation = None if validation_file is None else _coded_like(train, read(validation_file))
    if task.weighs_rows:
        if validation is None:
            raise InputError(
                f"clean-labels needs some rows whose labels are known to be right, beside {file}. "
                "Give the site a `validation` file (with `robfed join`: --validation FILE)."
            )
        # Hold out validation rows, since every doubtful row should get a verdict, and test labels
        # should be right.
        validation, held_out = set_aside(validation, held_out_share, random, train)
        return Shard(train, validation, held_out)
    may_train_on_both = not {Asset.TRAINING, Asset.TWO_LEVELS} & task.lacks()
    beside = validation if may_train_on_both else None
    train, held_out = set_aside(train, held_out_share, random, beside)
    if task.validation_share and validation is None:
        train, validation = set_aside(train, task.validation_share, random)
    return Shard(train, validation, held_out)


def _coded_like(train: Records, other: Records) -> Records:
    """Returns another file's rows, in which a person has the code that they have in `train`."""
    if train.groups is None or other.groups is None:
        return other
    both = Categorical.concatenate([train.groups, other.groups])
    return replace(other, groups=both[np.arange(len(train), len(both))])


def set_aside(
    records: Records, share: float, random: np.random.Generator, beside: Records | None = None
) -> tuple[Records, Records | None]:
    """Sets aside a stratified `share` of the rows, or of whole groups.

    Returns the rest and then that share, each in its original order. `beside` are other rows that
    the model trains on, and nobody who is among them is set aside.
    """
    count = min(round(share * len(records)), len(records) - 1)
    if count <= 0:
        return records, None
    assert records.labels is not None
    labels = sort_keys(records.labels)
    if records.groups is None:
        chosen = _stratified(labels, count, random)
    else:
        codes = records.groups.codes  # a row with no group is a group of its own
        keys = np.where(codes == MISSING, -1 - np.arange(len(codes)), codes)
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) == 1:
            raise InputError(f"{records.origin} has one value in data.group, so cannot be split.")
        count = min(max(round(share * len(firsts)), 1), len(firsts) - 1)
        known = beside.groups.codes if beside and beside.groups else np.zeros(0, int)
        free = np.flatnonzero(~np.isin(keys[firsts], known[known != MISSING]))
        if len(free) < count:
            log.warning(
                "Only %d persons of %s are not in the site's other file too, so only they can be "
                "held out. For a larger test, give the coordinator data.test.",
                len(free),
                records.origin,
            )
        if not len(free):
            return records, None
        drawn = _stratified(labels[firsts][free], min(count, len(free)), random)
        chosen = np.isin(places, free[drawn])
    return records.take(np.flatnonzero(~chosen)), records.take(np.flatnonzero(chosen))


def _stratified(labels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    if labels.dtype.kind == "f":
        # Make one stratum for each row to be chosen. Exact ranks would leave the seed nothing to
        # choose.
        ranks = np.lexsort((random.random(len(labels)), labels)).argsort()
        labels = ranks * count // len(labels)
    by_class = np.lexsort((random.random(len(labels)), labels))
    chosen = np.zeros(len(labels), dtype=bool)
    chosen[by_class[((np.arange(count) + 0.5) * len(labels) / count).astype(int)]] = True
    return chosen
