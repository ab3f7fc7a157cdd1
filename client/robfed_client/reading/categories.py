"""A column's cells as categories."""

from collections.abc import Collection

import numpy as np

from robfed_client.reading.table import Cells, Table, Text, Words, as_text
from robfed_common.data.limits import MAX_NAME_LENGTH
from robfed_common.data.records import Categorical
from robfed_common.data.spelling import spell
from robfed_common.errors import InputError


def read_categories(cells: Cells, gaps: Collection[str], most: int) -> Categorical | None:
    """Reads cells as categories. Returns None as soon as there are over `most` different values."""
    if isinstance(cells, Words):
        if len((raw := cells.coded).values) > 2 * most:
            return None
    elif isinstance(cells, Text):
        places: dict[str, int] = {}
        parts = [np.zeros(0, np.int32)]
        for block in cells.blocks:
            lines = block.split("\n")
            for line in dict.fromkeys(lines):
                places.setdefault(line, len(places))
            if len(places) > 2 * most:  # some may be spellings of one value
                return None
            parts.append(np.fromiter(map(places.__getitem__, lines), np.int32, len(lines)))
        raw = Categorical(np.concatenate(parts), tuple(places))
    else:
        values, codes = np.unique(cells, return_inverse=True)
        if len(values) > 2 * most:
            return None
        raw = Categorical(codes.astype(np.int32), tuple(map(as_text, values)))
    column = raw.renamed([None if name in gaps else name for name in map(spell, raw.values)])
    return None if len(column.values) > most else column


def check_lengths(table: Table, name: str, column: Categorical, remedy: str) -> None:
    for code, value in enumerate(column.values):
        if len(value) > MAX_NAME_LENGTH:
            where = table.place(name, int(np.argmax(column.codes == code)))
            raise InputError(f"{where} is over the limit of {MAX_NAME_LENGTH} characters. {remedy}")
