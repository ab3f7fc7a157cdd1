"""Tells a site's operator where reading by row differs from the ordinary reading of its file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading import read_table
from robfed_common.data.records import (
    Categorical,
    Column,
    Records,
    as_numbers,
    as_words,
    is_present,
)
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import listing, quote
from robfed_common.errors import InputError

_PRIVATE = "Under differential privacy"


def differences(path: Path, settings: TableSettings, by_row: Records) -> Iterator[str]:
    """Yields the ordinary reading's findings, and each way in which `by_row` differs from it."""
    try:
        usual = read_table(path, settings)
    except InputError as error:
        yield f"{error} {_PRIVATE} this stops nothing, and such cells or rows are lost."
        return
    yield from usual.inspection.findings
    shared, at_usual, at_own = np.intersect1d(usual.numbers, by_row.numbers, return_indices=True)
    if len(odd := np.setxor1d(usual.numbers, by_row.numbers)):
        yield (
            f"{path}: only one of the two readings has row {odd[0]} ({len(odd):,} such rows). "
            f"{_PRIVATE} each line is a row, so remove totals, units and line breaks in cells."
        )
    if not isinstance(usual.features, dict) or not isinstance(by_row.features, dict):
        return
    if list(usual.features) != list(by_row.features):
        yield f"{path}: {_PRIVATE.lower()} its features are {listing(by_row.features)}."
        return
    for name, column in usual.features.items():
        if (differs := _differs(column[at_usual], by_row.features[name][at_own])).any():
            yield (
                f"{path}, column {quote(name)}, row {shared[differs.argmax()]}: "
                f"{_PRIVATE.lower()} this cell is read otherwise ({differs.sum():,} such cells). "
                "Set data.decimal, data.date_format, data.encoding or data.categorical."
            )


def _differs(usual: Column, own: Column) -> NDArray[np.bool_]:
    """Returns where `own`, taken as the kind of column that `usual` is, has another value."""
    if not isinstance(usual, Categorical):
        numbers = as_numbers(own)
        return np.asarray((usual != numbers) & (is_present(usual) | is_present(numbers)))
    words = as_words(own)
    both = Categorical.concatenate([usual, words]).codes
    return np.asarray(both[: len(usual)] != both[len(usual) :])
