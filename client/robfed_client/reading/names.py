"""Names for the columns of rows that come without any."""

import re

from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing
from robfed_common.errors import InputError


def numbered(place: int) -> str:
    """Returns the name of a column that has none; `place` counts from 0."""
    return f"column_{place + 1}"


def layouts(width: int, settings: TableSettings, schema: Schema | None) -> list[list[str]]:
    """Returns the lists of columns that nameless rows could have, the likeliest first."""
    if schema is None or not schema.columns:
        return [list(settings.columns or map(numbered, range(width)))]
    features = settings.inputs([column.name for column in schema.columns])
    if settings.columns:
        whole = list(settings.columns)
    elif all(re.fullmatch(r"column_\d{1,5}", name) for name in features):
        last = max(int(name.removeprefix("column_")) for name in features)
        known = set(map(column_key, (*features, *settings.left_out))) - settings.formulas.keys()
        whole = list(map(numbered, range(max(last, len(known) + 1))))
    elif settings.label is None and not settings.left_out:
        whole = [*features, numbered(len(features))]
    else:
        return [features]  # nothing says where the label or the ignored columns would stand
    taken = set(map(column_key, (*features, *settings.left_out)))
    return [whole, [name for name in whole if column_key(name) in taken], features]


def names_by_position(
    origin: str, width: int, settings: TableSettings, schema: Schema | None
) -> list[str]:
    """Returns the likeliest names for `width` columns that have no header."""
    candidates = layouts(width, settings, schema)
    for names in candidates:
        if len(names) == width:
            return names
    raise InputError(
        f"{origin} has {width} columns and no header, where {len(candidates[-1])} are expected: "
        f"{listing(candidates[-1])}. Add a header, or name every column in data.columns."
    )
