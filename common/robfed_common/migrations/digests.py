"""The digest of rows that format 1 of `run.json`, and of a client's state, may hold."""

import hashlib

import numpy as np

from robfed_common.data.digest import RowsDigest, records_digest
from robfed_common.data.items import Items
from robfed_common.data.records import Categorical
from robfed_common.data.shard import Shard


def is_earlier_digest(stored: str, hashed: RowsDigest) -> bool:
    """Tells whether `stored` is what `hashed` gives with the earlier digest of each shard."""
    return stored == hashed(_format_1_digest)


def _format_1_digest(shard: Shard) -> str:
    """Hashes only the training rows, and a matrix only by its sums."""
    profile, features = shard.describe(), shard.train.features
    if isinstance(features, Items):
        return records_digest(shard)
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
