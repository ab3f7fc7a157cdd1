"""Records as named arrays, and as the npz archive that a kit holds."""

import json
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from robfed_common.arrays import Arrays
from robfed_common.data.facts import Inspection
from robfed_common.data.items import Items
from robfed_common.data.records import FILE_COUNTS, MISSING, Categorical, Mixed, Records
from robfed_common.errors import InputError
from robfed_common.files.storage import writing

FORMAT = 1
MANIFEST = "robfed_records"

_CSR_PARTS = ("data", "indices", "indptr")

# What NumPy raises on an archive that is cut short, altered or of another kind.
DAMAGE = (
    *(BadZipFile, EOFError, zlib.error),
    *(LookupError, RuntimeError, SyntaxError, TokenError, TypeError, ValueError),
)


def to_arrays(records: Records) -> Arrays:
    """Returns the rows as named arrays. Text is in a JSON manifest, so nothing is pickled."""
    arrays: Arrays = {"numbers": records.numbers}
    manifest: dict[str, Any] = {"format": FORMAT, "origin": records.origin}
    if records.inspection != Inspection():
        manifest["inspection"] = asdict(replace(records.inspection, findings=(), unshared=()))
    manifest |= {key: getattr(records, key) for key in FILE_COUNTS}
    if isinstance(records.labels, Categorical):
        arrays["labels"], manifest["labels"] = records.labels.codes, records.labels.values
    elif records.labels is not None:
        arrays["target"], manifest["target"] = records.labels, records.label_column
    if records.groups is not None:  # who is who does not matter, only which rows are one person's
        arrays["groups"] = records.groups.codes
    if isinstance(records.features, dict):
        manifest["columns"] = dict.fromkeys(records.features)
        for place, (name, column) in enumerate(records.features.items()):
            if isinstance(column, Mixed):
                arrays[f"mixed_{place}"] = column.numbers
            if isinstance(column, Categorical):
                manifest["columns"][name], column = column.values, column.codes
            arrays[f"column_{place}"] = column
    elif isinstance(records.features, np.ndarray):
        arrays["matrix"] = records.features
    elif isinstance(records.features, Items):
        manifest["datasets"], arrays["items"] = records.features.paths, records.features.keys
        manifest["classes"] = records.features.classes
    else:
        manifest["sparse"] = [int(size) for size in records.features.shape]
        arrays |= {part: getattr(records.features, part) for part in _CSR_PARTS}
    arrays[MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), dtype=np.uint8)
    return arrays


def from_arrays(arrays: Arrays) -> Records:
    """Undoes `to_arrays`, without copying the features."""
    return _unpack(json.loads(arrays[MANIFEST].tobytes()), arrays)


def save_records(records: Records, path: Path) -> None:
    """Writes an uncompressed npz archive."""
    with writing(Path(path)) as file:
        np.savez(file, allow_pickle=False, **to_arrays(records))


def load_records(path: Path) -> Records:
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
    counts: dict[str, Any] = {key: int(manifest.get(key, 0)) for key in FILE_COUNTS}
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
