"""Hashes of rows, so that a run is never continued on other rows."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from robfed_common.data.items import Items
from robfed_common.data.records import Categorical, Records
from robfed_common.data.shard import Shard


def digest(shard: Shard) -> str:
    """Changes with any cell or label of any part of the shard, and with the order of the rows."""
    hashed = hashlib.sha256()
    for records in (shard.train, shard.validation, shard.held_out):
        hashed.update(b"|")
        for name, array in _arrays(records) if records is not None else ():
            hashed.update(ascii((name, array.dtype.str, array.shape)).encode())
            hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _arrays(records: Records) -> Iterator[tuple[object, Any]]:
    """Each with what gives it its meaning."""
    features: Any = records.features
    if isinstance(features, np.ndarray):
        features = {"matrix": features}
    elif isinstance(features, Items):  # the inputs are not read, so a change in them is not seen
        features = {"items": features.keys}
    elif not isinstance(features, dict):
        parts = {part: getattr(features, part) for part in ("data", "indices", "indptr")}
        features = parts | {"width": np.array([features.shape[1]])}
    for name, column in (*features.items(), (None, records.labels)):
        if isinstance(column, Categorical):
            yield (name, column.values), column.codes
        elif column is not None:
            yield name, column


def first_release_digest(shard: Shard) -> str:
    """What that release's runs stored. It covers only the training rows, and a matrix by sums."""
    profile, features = shard.describe(), shard.train.features
    if isinstance(features, Items):
        return digest(shard)
    described = [
        f"ColumnProfile({_show(column, 'name is_number present mean deviation categories')})"
        for column in profile.columns
    ]
    text = (
        f"Profile({_show(profile, 'rows validation_rows classes class_counts width')}, "
        f"columns=({', '.join(described)}{',' if len(described) == 1 else ''}))"
    )
    hashed = hashlib.sha256(text.encode())
    columns = features.values() if isinstance(features, dict) else [features.sum(axis=1)]
    for column in (*columns, shard.train.labels):
        values = column.codes if isinstance(column, Categorical) else column
        hashed.update(np.asarray(values).tobytes())
    return hashed.hexdigest()


def _show(value: object, fields: str) -> str:
    return ", ".join(f"{field}={getattr(value, field)!r}" for field in fields.split())


# A stored digest may be of any of these kinds. It is then replaced by one of the first kind.
DIGESTS = (digest, first_release_digest)
