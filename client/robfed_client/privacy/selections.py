"""The sets of rows that a site has answered on, so that no two differ by only a few people.

Exact sums over two such sets, one subtracted from the other, are those few people's own values.
Each set is a file in the site's folder. A row is known by its number in the site's own file.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from robfed_client.privacy.policy import RefusedError
from robfed_common.data.records import MISSING, Records, is_present
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key
from robfed_common.errors import InputError, ToldError
from robfed_common.files.storage import load_arrays, save_arrays

FORMAT = 1
SELECTIONS_FOLDER = "selections"


class RowSet(NamedTuple):
    """Some of a site's rows, with the person of each.

    The rows of a validation file have negative numbers. `is_chosen` says whether an expression
    picked them.
    """

    rows: NDArray[np.int64]
    persons: NDArray[np.int64]
    is_chosen: bool

    @property
    def people(self) -> int:
        return len(np.unique(self.persons))

    def people_apart(self, other: "RowSet") -> int:
        """Counts the people who have a row in only one of the two sets."""
        ours, theirs = ~np.isin(self.rows, other.rows), ~np.isin(other.rows, self.rows)
        return len(np.union1d(self.persons[ours], other.persons[theirs]))


def row_sets(shard: Shard, tables: TableSettings) -> Iterator[RowSet]:
    """Yields the rows that a run uses and, if expressions choose, those that have their values."""
    parts = [part for part in vars(shard).values() if part is not None]
    own = [part.numbers * (1 if part.origin == shard.train.origin else -1) for part in parts]
    rows, persons = np.concatenate(own), np.concatenate(list(map(_persons, parts, own)))
    yield RowSet(rows, persons, tables.selects_rows)
    if tables.selects_rows and isinstance(shard.train.features, dict):
        for name in shard.train.features:
            if column_key(name) in tables.formulas:
                has_value = np.concatenate([_has_value(part, name) for part in parts])
                yield RowSet(rows[has_value], persons[has_value], is_chosen=True)


def check_selection_size(shard: Shard, tables: TableSettings, min_count: int) -> None:
    """Refuses expressions that pick out a few people, whose sums would leave unmasked."""
    if tables.selects_rows and any(0 < each.people < min_count for each in row_sets(shard, tables)):
        raise RefusedError("where", "data.where or data.derive picks too few of its people")


def note_selection(folder: Path, shard: Shard, tables: TableSettings, min_count: int) -> None:
    """Records the run's rows in `folder`, or refuses them as too like an earlier run's.

    Two sets are compared only if an expression picked one of them.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        named = {folder / f"{_name(each)}.npz": each for each in row_sets(shard, tables)}
        new = {path: each for path, each in named.items() if not path.exists()}
        for earlier in map(_load, sorted(folder.glob("*.npz")) if new else ()):
            compared = (each for each in new.values() if each.is_chosen or earlier.is_chosen)
            if any(0 < each.people_apart(earlier) < min_count for each in compared):
                raise RefusedError(
                    "where",
                    "the rows that it would use differ by fewer than min_count people from rows "
                    "that it has answered on",
                )
        for path, each in new.items():
            arrays = {key: np.asarray(value) for key, value in each._asdict().items()}
            save_arrays(path, arrays, version=FORMAT)


def _persons(records: Records, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns a number for each row's person, which is the same under any filter."""
    if (groups := records.groups) is None:
        return rows
    hashes = [hashlib.sha256(value.encode()).digest()[:8] for value in groups.values]
    # Rows that came with a kit have codes and no values.
    known = (
        np.frombuffer(b"".join(hashes), "<i8")[groups.codes]
        if hashes
        else groups.codes + np.int64(2**40)
    )
    return np.where(groups.codes == MISSING, rows, known)


def _has_value(records: Records, name: str) -> NDArray[np.bool_]:
    assert isinstance(records.features, dict)
    return is_present(records.features[name])


def _name(rows: RowSet) -> str:
    return hashlib.sha256(np.sort(rows.rows).astype("<i8").tobytes()).hexdigest()[:32]


def _load(path: Path) -> RowSet:
    try:
        arrays = load_arrays(path, version=FORMAT)
    except InputError as error:
        raise ToldError(str(error), "its record of the rows that it has used is damaged") from error
    return RowSet(arrays["rows"], arrays["persons"], bool(arrays["is_chosen"]))
