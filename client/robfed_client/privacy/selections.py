"""The sets of rows that a site has answered on, so that it notices one that is nearly the same.

Exact sums over two such sets, one subtracted from the other, are a few people's own values. Each
run's sets are a file in the site's folder.
"""

import hashlib
from dataclasses import fields
from enum import IntEnum
from pathlib import Path

import numpy as np
from filelock import FileLock

from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.redaction import has_few_apart
from robfed_client.privacy.row_sets import Kind, RowSets
from robfed_common.arrays import Arrays
from robfed_common.data.persons import persons_of
from robfed_common.data.records import Categorical
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError, ToldError
from robfed_common.files.storage import load_arrays, save_arrays

FORMAT = 1
SELECTIONS_FOLDER = "selections"

# A level of the file's own with fewer people than this is too often near another set by chance.
FEW_PEOPLE = 20


class Nearness(IntEnum):
    """How a run's rows are near those of an earlier run, the gravest last."""

    NONE = 0
    BY_GAPS = 1  # missing cells, the rows set aside or a few new rows make the difference
    BY_LEVELS = 2  # an expression does, within some column's values
    BY_SELECTION = 3  # an expression does, in the rows that are used at all

    def caution(self, min_count: int) -> str:
        what = "The rows that it would fit on"
        what = what if self is Nearness.BY_GAPS else "The rows of one of its groups"
        return (
            f"{what} differ by fewer than {min_count} people from rows that this site has answered "
            "on. The two results together can give away those people's values."
        )


def check_selection_size(shard: Shard, tables: TableSettings, min_count: int) -> None:
    """Refuses expressions that pick out a few people, whose sums would leave unmasked."""
    if not (tables.where or tables.derive):
        return
    sets = RowSets.of(shard, tables, drops_incomplete=False)
    picked = [
        size for kind, size in zip(sets.kinds, sets.sizes, strict=True) if kind == Kind.PICKED
    ]
    if any(0 < size < min_count for size in picked) or _singles_out(shard, tables, min_count):
        raise RefusedError("where", "data.where or data.derive picks too few of its people")


def nearness(folder: Path, sets: RowSets, min_count: int) -> Nearness:
    """Compares a run's sets with those in `folder`, but for any that has had its role before."""
    if _file(folder, sets).exists():
        return Nearness.NONE
    known, found = set(), dict[int, Nearness]()
    for earlier in map(_load, sorted(folder.glob("*.npz"))):
        for at, place, people in sets.near(earlier, min_count):
            if people:
                grade = _grade((sets, at), (earlier, place), min_count)
                found[at] = max(grade, found.get(at, grade))
            elif sets.role(at) == earlier.role(place):
                known.add(at)
    return max((found[at] for at in found.keys() - known), default=Nearness.NONE)


def note_selection(folder: Path, sets: RowSets, min_count: int) -> Nearness:
    """Records a run's sets in `folder`, or refuses its selection as too like an earlier run's."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if (found := nearness(folder, sets, min_count)) is Nearness.BY_SELECTION:
            raise RefusedError(
                "where",
                "the rows that it would use differ by fewer than min_count people from rows "
                "that it has answered on",
            )
        if not (file := _file(folder, sets)).exists():
            save_arrays(file, _arrays(sets), version=FORMAT)
    return found


def _grade(new: tuple[RowSets, int], old: tuple[RowSets, int], min_count: int) -> Nearness:
    """Returns what it means that two sets, each given by its run and its place, are near."""
    pair = new, old
    kinds = {Kind(run.kinds[at]) for run, at in pair}
    if kinds & {Kind.LEVEL, Kind.DERIVED_LEVEL}:
        # A level that nearly all or nearly none hold is rare, and other limits see to that.
        fewest = FEW_PEOPLE if Kind.LEVEL in kinds else min_count
        is_telling = all(
            fewest <= run.sizes[at] <= run.sizes[0] - min_count
            for run, at in pair
            if run.kinds[at] >= Kind.LEVEL
        )
        is_chosen = kinds & {Kind.PICKED, Kind.DERIVED_LEVEL}
        return Nearness.BY_LEVELS if is_telling and is_chosen else Nearness.NONE
    is_chosen_at_all = any(run.kinds[0] == Kind.PICKED for run, _ in pair)
    has_same_rows = np.array_equal(new[0].rows, old[0].rows)
    if is_chosen_at_all and not (has_same_rows and Kind.FITTED in kinds):
        return Nearness.BY_SELECTION
    return Nearness.BY_GAPS


def _singles_out(shard: Shard, tables: TableSettings, min_count: int) -> bool:
    """Returns whether some derived number is the same in all training rows but a few."""
    table = shard.train.features if isinstance(shard.train.features, dict) else {}
    return any(
        has_few_apart(column, min_count, persons_of(shard.train))
        for name, column in table.items()
        if column_key(name) in tables.formulas and not isinstance(column, Categorical)
    )


def _arrays(sets: RowSets) -> Arrays:
    return {field.name: getattr(sets, field.name) for field in fields(sets)}


def _file(folder: Path, sets: RowSets) -> Path:
    digest = hashlib.sha256(b"".join(each.tobytes() for each in _arrays(sets).values()))
    return folder / f"{digest.hexdigest()[:32]}.npz"


def _load(path: Path) -> RowSets:
    try:
        arrays = load_arrays(path, version=FORMAT)
    except InputError as error:
        raise ToldError(str(error), "its record of the rows that it has used is damaged") from error
    return RowSets(*(arrays[field.name] for field in fields(RowSets)))
