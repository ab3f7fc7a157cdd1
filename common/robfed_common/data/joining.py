"""Joins the records of several files, or of several parts of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robfed_common.data.facts import Inspection
from robfed_common.data.items import Items
from robfed_common.data.records import (
    FILE_COUNTS,
    Categorical,
    Column,
    Records,
    as_words,
    is_present,
)
from robfed_common.data.spelling import column_key, listing, quote
from robfed_common.errors import InputError


def join_records(parts: Sequence[Records]) -> Records:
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
    counts: dict[str, Any] = {key: sum(getattr(f, key) for f in files) for key in FILE_COUNTS}
    return replace(joined, **counts)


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
        return Categorical.concatenate(list(map(as_words, parts)))
    return np.concatenate(
        [np.full(len(part), np.nan) if isinstance(part, Categorical) else part for part in parts]
    )
