"""Hashes of rows, so that a run is never continued on other rows."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robfed_common.data.items import Items
from robfed_common.data.records import Categorical, Mixed, Records
from robfed_common.data.shard import Shard

Digest = Callable[[Shard], str]
# Hashes all of someone's rows, from a digest of each of their shards.
RowsDigest = Callable[[Digest], str]


def digest(shard: Shard) -> str:
    """Returns a hash of the shard.

    It changes with any cell or label of any part of the shard, with the order of the rows, and with
    any file of a data set that the user's own code reads.
    """
    parts = (part.features for part in vars(shard).values() if part is not None)
    paths = dict.fromkeys(path for part in parts if isinstance(part, Items) for path in part.paths)
    return records_digest(shard) + "".join(map(_files_digest, paths))


def records_digest(shard: Shard) -> str:
    """Returns a hash of what the shard holds in memory. Of a data set, that is the labels."""
    hashed = hashlib.sha256()
    for records in (shard.train, shard.validation, shard.held_out):
        hashed.update(b"|")
        for name, array in _arrays(records) if records is not None else ():
            hashed.update(ascii((name, array.dtype.str, array.shape)).encode())
            hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _files_digest(path: str) -> str:
    """Returns a hash of a file, or of the names and contents of a folder's files but the hidden."""
    hashed, names = hashlib.sha256(), glob.glob("**", root_dir=path, recursive=True)  # noqa: PTH207
    for name in ("", *sorted(names)):
        if (file := Path(path, name)).is_file() and os.access(file, os.R_OK):
            with file.open("rb") as content:
                hashed.update(os.fsencode(name) + hashlib.file_digest(content, "sha256").digest())
    return hashed.hexdigest()


def _arrays(records: Records) -> Iterator[tuple[object, Any]]:
    """Yields each array of the records, with the name and any categories that give it meaning."""
    features: Any = records.features
    if isinstance(features, np.ndarray):
        features = {"matrix": features}
    elif isinstance(features, Items):
        features = {"items": features.keys}
    elif not isinstance(features, dict):
        parts = {part: getattr(features, part) for part in ("data", "indices", "indptr")}
        features = parts | {"width": np.array([features.shape[1]])}
    for name, column in (*features.items(), (None, records.labels)):
        if isinstance(column, Mixed):
            yield name, column.numbers
        if isinstance(column, Categorical):
            yield (name, column.values), column.codes
        elif column is not None:
            yield name, column
