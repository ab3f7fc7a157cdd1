"""Warns of rows that are unlike those that a model was trained on."""

import logging
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from robfed_common.data.records import Categorical, Records, is_present
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import column_key, quote

log = logging.getLogger("robfed")

# These distances are in standard deviations. A model keeps no minimum or maximum, since each is one
# row's own value.
_FAR = 10
_UNUSUAL = 3


def warn_of_novelty(schema: Schema, records: Records, fixed: Collection[str]) -> None:
    """Logs warnings about rows that are blank, mostly blank or far from the training mean.

    `fixed` are the columns whose mean and deviation were set, and so say nothing of the training
    rows.
    """
    if not isinstance(records.features, dict):
        return

    def warn(rows: NDArray[np.bool_], what: str) -> None:
        if rows.any():
            first = records.numbers[rows.argmax()]
            counted = f"{rows.sum():,} of {len(rows):,}, the first being row {first}"
            log.warning("%s: %s: %s.", records.origin, what, counted)

    if (jumps := np.diff(records.numbers) > 1).any():
        first = records.numbers[jumps.argmax()] + 1
        log.warning(
            "%s: blank rows are passed over, the first being row %d.", records.origin, first
        )
    columns = {column_key(name): cells for name, cells in records.features.items()}
    filled = sum(is_present(columns[column_key(c.name)]).astype(int) for c in schema.columns)
    is_blank = np.asarray(2 * filled < len(schema.columns))
    warn(is_blank, "rows that are mostly blank are predicted from filled-in values")

    skipped = set(map(column_key, fixed))
    for column in schema.columns:
        cells = columns[key := column_key(column.name)]
        if column.kind != "number" or key in skipped or isinstance(cells, Categorical):
            continue
        distance = np.abs(cells - column.mean) / column.deviation
        # Values given in a unit that makes them too small crowd near 0, which may be only a few
        # deviations from the mean.
        is_tiny = (cells != 0) & (np.abs(cells) < abs(column.mean) / 2)
        is_far = (distance > _FAR) | (is_tiny & (distance > _UNUSUAL))
        if np.count_nonzero(distance > _UNUSUAL) > max(2, np.isfinite(cells).sum() / 2):
            is_far = distance > _UNUSUAL
        warn(
            is_far,
            f"rows whose {quote(column.name)} is far from the {column.mean:.4g} ± "
            f"{column.deviation:.2g} of training may have another unit (data.factors) or a "
            "missing code (data.missing_in)",
        )
