"""Rows as a file has them, before any schema is agreed."""

import json
import logging
import zlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from robfed_common.arrays import Arrays, Features, Indices
from robfed_common.data.facts import Inspection
from robfed_common.data.items import Items
from robfed_common.data.spelling import column_key, likeness, listing, quote
from robfed_common.errors import InputError
from robfed_common.files.storage import writing

log = logging.getLogger("robfed")

FORMAT = 1
MANIFEST = "robfed_records"
MISSING = -1

_COUNTS = ("rows_read", "filtered", "unlabelled")

# What NumPy raises on an archive that is cut short, altered or of another kind.
DAMAGE = (
    *(BadZipFile, EOFError, zlib.error),
    *(LookupError, RuntimeError, SyntaxError, TokenError, TypeError, ValueError),
)


@dataclass(frozen=True, eq=False)
class Categorical:
    """A column of categories.

    `codes` holds each row's index into `values`, or -1 where the cell is missing.
    """

    codes: NDArray[np.int32]
    values: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, indices: Indices) -> "Categorical":
        return Categorical(self.codes[indices], self.values)

    def counts(self) -> NDArray[np.intp]:
        """Returns how many rows hold each of `values`."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def seen(self) -> list[str]:
        """Returns the values that some row holds, the commonest first."""
        ranked = sorted(zip((-self.counts()).tolist(), self.values, strict=True))
        return [value for count, value in ranked if count]

    def recoded(self, places: Sequence[int]) -> NDArray[np.int32]:
        """Returns the codes, with `places[i]` for `values[i]`. Missing stays missing."""
        return np.array([*places, MISSING], dtype=np.int32)[self.codes]

    def matched(self, agreed: Sequence[str], what: str) -> NDArray[np.int32]:
        """Returns each row's index into `agreed`, or -1.

        An unknown value that is spelled much like exactly one agreed value is taken for that one.
        """
        places = {value: place for place, value in enumerate(agreed)}
        similar: dict[str, list[str]] = {}
        if unknown := [value for value in self.seen() if value not in places]:
            for value in agreed:
                similar.setdefault(likeness(value), []).append(value)
        for value in unknown:
            if len(matches := similar.get(likeness(value), [])) == 1:
                log.warning("%s %s is taken as %s.", what, quote(value), quote(matches[0]))
                places[value] = places[matches[0]]
        return self.recoded([places.get(value, MISSING) for value in self.values])

    def renamed(self, names: Sequence[str | None]) -> "Categorical":
        """Renames each `values[i]` to `names[i]`. Equal names merge, and None becomes missing."""
        values = tuple(sorted({name for name in names if name is not None}))
        places = {value: place for place, value in enumerate(values)}
        codes = self.recoded([MISSING if name is None else places[name] for name in names])
        return Categorical(codes, values)

    def compacted(self) -> "Categorical":
        """Returns the column without the values that no row holds."""
        pairs = zip(self.values, self.counts(), strict=True)
        return self.renamed([value if count else None for value, count in pairs])

    @staticmethod
    def concatenate(parts: Sequence["Categorical"]) -> "Categorical":
        values = tuple(dict.fromkeys(value for part in parts for value in part.values))
        places = {value: place for place, value in enumerate(values)}
        codes = [part.recoded([places[value] for value in part.values]) for part in parts]
        return Categorical(np.concatenate(codes), values)


@dataclass(frozen=True, eq=False)
class Mixed(Categorical):
    """A column of words in which other cells are `numbers`, and whose kind is still open.

    Only a site under differential privacy has one. Used as any `Categorical`, it has no numbers.
    """

    numbers: NDArray[np.float64]

    def __getitem__(self, indices: Indices) -> "Mixed":
        return Mixed(self.codes[indices], self.values, self.numbers[indices])

    @classmethod
    def simplest(cls, words: Categorical, numbers: NDArray[np.float64]) -> "Column":
        """Returns the numbers if there are no words, the words if no numbers, and else both."""
        if not is_present(words).any():
            return numbers
        return cls(words.codes, words.values, numbers) if is_present(numbers).any() else words


Column: TypeAlias = NDArray[np.float64] | Categorical


def as_numbers(column: Column) -> NDArray[np.float64]:
    """Returns a column's numbers. Its words count as missing."""
    if isinstance(column, Mixed):
        return column.numbers
    return np.full(len(column), np.nan) if isinstance(column, Categorical) else column


def as_words(column: Column) -> Categorical:
    """Returns a column's words. Its numbers count as missing."""
    if isinstance(column, Categorical):
        return Categorical(column.codes, column.values)
    return Categorical(np.full(len(column), MISSING, dtype=np.int32), ())


def is_present(column: Column) -> NDArray[np.bool_]:
    return column.codes >= 0 if isinstance(column, Categorical) else ~np.isnan(column)


def sort_keys(column: Column) -> NDArray[Any]:
    """Returns keys that are equal for equal cells, and that keep the order of numbers."""
    return column.codes if isinstance(column, Categorical) else column


@dataclass(frozen=True, eq=False)
class Records:
    """Rows as they were read from a file, with their labels and their origin.

    `features` is a ready-made matrix (dense or CSR) that is used as it is, or named columns, or
    `Items`.

    `numbers` are the row numbers that people see in their own file, and `origin` is that file's
    name, for messages. `label_column` is the name of the column that a table's labels came from.
    `groups` are the values of data.group. Only their codes are saved.

    Three counts are of the whole file, so each part of it has the same. Of `rows_read`, data.where
    left out `filtered`, and then `unlabelled` were lost for lack of a label. `rows_read` is 0 where
    it is not known.
    """

    features: Features | dict[str, Column]
    labels: Column | None
    numbers: NDArray[np.int64]
    origin: str = "the data"
    label_column: str | None = None
    groups: Categorical | None = None
    inspection: Inspection = field(default_factory=Inspection)
    rows_read: int = 0
    filtered: int = 0
    unlabelled: int = 0

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: Indices) -> "Records":
        if isinstance(self.features, dict):
            features = {name: column[indices] for name, column in self.features.items()}
        else:
            features = self.features[indices]
        labels = None if self.labels is None else self.labels[indices]
        groups = None if self.groups is None else self.groups[indices]
        numbers = self.numbers[indices]
        return replace(self, features=features, labels=labels, numbers=numbers, groups=groups)

    def settled(self, numeric: Collection[str] | None = None) -> "Records":
        """Returns the rows with one kind in each column. Cells of the other count as missing.

        `numeric` has the keys of the columns of numbers. Without it, the commoner kind is taken.
        """
        if not isinstance(self.features, dict):
            return self

        def settle(name: str, column: Column) -> Column:
            numbers, words = as_numbers(column), as_words(column)
            if numeric is not None:
                return numbers if column_key(name) in numeric else words
            if not isinstance(column, Mixed):
                return column
            return numbers if is_present(numbers).sum() >= is_present(words).sum() else words

        return replace(self, features={n: settle(n, each) for n, each in self.features.items()})

    @staticmethod
    def concatenate(parts: Sequence["Records"]) -> "Records":
        """Joins the parts' rows, one part after the other.

        Columns match by name. The result has labels only if every part has them.
        """
        labels = [part.labels for part in parts if part.labels is not None]
        is_one_file = all(part.origin == parts[0].origin for part in parts)
        joined = Records(
            _join_features(parts),
            _join_labels(labels) if len(labels) == len(parts) else None,
            np.concatenate([part.numbers for part in parts]),
            " and ".join(dict.fromkeys(part.origin for part in parts)),
            parts[0].label_column,
            inspection=parts[0].inspection if is_one_file else Inspection(),
        )
        files = {part.origin: part for part in parts}.values()
        counts: dict[str, Any] = {key: sum(getattr(f, key) for f in files) for key in _COUNTS}
        return replace(joined, **counts)

    def to_arrays(self) -> Arrays:
        """Returns the rows as named arrays. Text is in a JSON manifest, so nothing is pickled."""
        arrays: Arrays = {"numbers": self.numbers}
        manifest: dict[str, Any] = {"format": FORMAT, "origin": self.origin}
        if self.inspection != Inspection():
            manifest["inspection"] = asdict(replace(self.inspection, findings=(), unshared=()))
        manifest |= {key: getattr(self, key) for key in _COUNTS}
        if isinstance(self.labels, Categorical):
            arrays["labels"], manifest["labels"] = self.labels.codes, self.labels.values
        elif self.labels is not None:
            arrays["target"], manifest["target"] = self.labels, self.label_column
        if self.groups is not None:  # who is who does not matter, only which rows are one person's
            arrays["groups"] = self.groups.codes
        if isinstance(self.features, dict):
            manifest["columns"] = dict.fromkeys(self.features)
            for place, (name, column) in enumerate(self.features.items()):
                if isinstance(column, Mixed):
                    arrays[f"mixed_{place}"] = column.numbers
                if isinstance(column, Categorical):
                    manifest["columns"][name], column = column.values, column.codes
                arrays[f"column_{place}"] = column
        elif isinstance(self.features, np.ndarray):
            arrays["matrix"] = self.features
        elif isinstance(self.features, Items):
            manifest["datasets"], arrays["items"] = self.features.paths, self.features.keys
            manifest["classes"] = self.features.classes
        else:
            manifest["sparse"] = [int(size) for size in self.features.shape]
            arrays |= {part: getattr(self.features, part) for part in _CSR_PARTS}
        arrays[MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), dtype=np.uint8)
        return arrays

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Records":
        """Undoes `to_arrays`, without copying the features."""
        return _unpack(json.loads(arrays[MANIFEST].tobytes()), arrays)

    def save(self, path: Path) -> None:
        """Writes an uncompressed npz archive."""
        with writing(Path(path)) as file:
            np.savez(file, allow_pickle=False, **self.to_arrays())

    @staticmethod
    def load(path: Path) -> "Records":
        try:
            with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                manifest = json.loads(archive[MANIFEST].tobytes())
                if manifest["format"] != FORMAT:
                    raise InputError(
                        f"{path} has format {manifest['format']!r}, and this version of robfed "
                        f"reads format {FORMAT}. Write it again with this version."
                    )
                return _unpack(manifest, archive)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
        except (*DAMAGE, AttributeError) as error:
            raise InputError(
                f"{path} is damaged or is not a file of robfed's records. Write it again."
            ) from error


_CSR_PARTS = ("data", "indices", "indptr")


def _unpack(manifest: dict[str, Any], archive: Any) -> Records:
    numbers = archive["numbers"].astype(np.int64, casting="safe")

    def column(key: str, values: list[str] | None) -> Any:
        array = archive[key]
        if array.shape != numbers.shape or array.ndim != 1:
            raise ValueError(f"{key} has the wrong shape")
        if values is None:
            return array.astype(np.float64, casting="safe", copy=False)
        if array.dtype.kind != "i" or ((array < MISSING) | (array >= len(values))).any():
            raise ValueError(f"{key} has codes out of range")
        return Categorical(array.astype(np.int32, copy=False), tuple(map(str, values)))

    def feature(place: int, values: list[str] | None) -> Any:
        cells = column(f"column_{place}", values)
        if f"mixed_{place}" not in archive:
            return cells
        return Mixed(cells.codes, cells.values, column(f"mixed_{place}", None))

    features: Any
    if "columns" in manifest:
        named = enumerate(manifest["columns"].items())
        features = {name: feature(place, values) for place, (name, values) in named}
    elif "datasets" in manifest:
        keys = archive["items"].astype(np.int64, casting="safe").reshape(len(numbers), 3)
        classes = tuple(map(str, manifest.get("classes", ())))
        features = Items(tuple(map(str, manifest["datasets"])), keys, classes)
    else:
        if "sparse" in manifest:
            from scipy.sparse import csr_array

            parts = tuple(archive[part] for part in _CSR_PARTS)
            features = csr_array(parts, shape=tuple(manifest["sparse"]))
            features.check_format()
        else:
            features = archive["matrix"]
        if features.shape[:-1] != numbers.shape or features.dtype.kind not in "biuf":
            raise ValueError("the matrix has the wrong shape or type")
    labels = column("labels", list(manifest["labels"])) if "labels" in manifest else None
    counts: dict[str, Any] = {key: int(manifest.get(key, 0)) for key in _COUNTS}
    records = Records(features, labels, numbers, str(manifest["origin"]), **counts)
    if "target" in manifest:
        name = manifest["target"] and str(manifest["target"])
        records = replace(records, labels=column("target", None), label_column=name)
    if "groups" in archive:
        codes = column("groups", None).astype(np.int32)
        records = replace(records, groups=Categorical(codes, ()))
    if "inspection" not in manifest:
        return records
    inspection = TypeAdapter(Inspection).validate_python(manifest["inspection"])
    return replace(records, inspection=inspection)


def _join_labels(parts: Sequence[Column]) -> Column:
    classes = [part for part in parts if isinstance(part, Categorical)]
    if not classes:
        return np.concatenate([np.asarray(part) for part in parts])
    if len(classes) < len(parts):
        raise InputError("The labels are numbers in one file and classes in another.")
    return Categorical.concatenate(classes)


def _join_features(parts: Sequence[Records]) -> Any:
    first = parts[0]
    for part in parts:
        if _layout(part) != _layout(first):
            raise InputError(f"{first.origin} has {_show(first)}; {part.origin} has {_show(part)}.")
    blocks: list[Any] = [part.features for part in parts]
    if isinstance(first.features, dict):
        keyed = [{column_key(name): column for name, column in block.items()} for block in blocks]
        return {
            name: _join_column(name, [block[column_key(name)] for block in keyed])
            for name in first.features
        }
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks)
    if all(isinstance(block, Items) for block in blocks):
        return Items.concatenate(blocks)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(block) for block in blocks], format="csr")


def _layout(records: Records) -> set[str] | int:
    if isinstance(records.features, dict):
        return set(map(column_key, records.features))
    return int(records.features.shape[1])


def _show(records: Records) -> str:
    if isinstance(records.features, dict):
        return f"the columns {listing(records.features)}"
    return f"a matrix {records.features.shape[1]} wide"


def _join_column(name: str, parts: list[Column]) -> Column:
    # A part in which the column is wholly missing takes the kind of the others.
    kinds = {isinstance(part, Categorical) for part in parts if is_present(part).any()}
    if len(kinds) > 1:
        raise InputError(
            f"Column {quote(name)} holds numbers in one file and words in another. "
            "List it in data.categorical, or list the words in data.missing."
        )
    if True in kinds:
        return Categorical.concatenate(
            [
                part
                if isinstance(part, Categorical)
                else Categorical(np.full(len(part), MISSING, dtype=np.int32), ())
                for part in parts
            ]
        )
    return np.concatenate(
        [np.full(len(part), np.nan) if isinstance(part, Categorical) else part for part in parts]
    )
