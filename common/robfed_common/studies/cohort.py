"""A site's share of the cohort table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Indices, Matrix
from robfed_common.data.records import MISSING
from robfed_common.data.schema import NumberColumn, SchemaColumn
from robfed_common.studies.suppression import hidden_rows, is_small

# The figures of a cell. `HIDDEN` is 1 where the site withholds the rest. Sums are of standardised
# numbers.
FIGURES = HIDDEN, COUNT, SUM, SQUARES = range(4)


def levels(column: SchemaColumn) -> list[str | None]:
    """Returns a variable's rows of the table. The last, None, counts its missing cells."""
    return [*(column.categories if column.kind == "category" else [""]), None]


def cohort_cells(
    columns: Sequence[tuple[SchemaColumn, NDArray[Any]]],
    outcomes: Indices,
    classes: int,
    min_count: int,
) -> Matrix:
    """(all levels, 1 + classes, figures): over all rows, then for each outcome."""
    members = outcomes[:, None] == np.arange(classes)
    blocks = [
        _numbers(column, cells, members, min_count)
        if column.kind == "number"
        else _categories(len(column.categories), cells, members, min_count)
        for column, cells in columns
    ]
    return np.concatenate(blocks)


def cross_table(count: int, codes: Indices, members: Any) -> Indices:
    """(count + 1, outcomes). The last row counts the missing cells."""
    places = np.where(codes == MISSING, count, codes)
    table = np.array([np.bincount(places[rows], minlength=count + 1) for rows in members.T], int)
    return table.reshape(-1, count + 1).T


def hidden_levels(table: Indices, min_count: int) -> NDArray[np.bool_]:
    """Returns the rows of a cross table that the cohort table withholds."""
    return _block(table.sum(axis=1, keepdims=True), table, min_count)[:, -1, HIDDEN] > 0


def _categories(count: int, codes: Indices, members: Any, min_count: int) -> Matrix:
    totals = cross_table(count, codes, np.ones((len(codes), 1), bool))
    return _block(totals, cross_table(count, codes, members), min_count)


def _numbers(column: NumberColumn, cells: Any, members: Any, min_count: int) -> Matrix:
    """Summarises a column of numbers. The other cells stand in for a few missing ones."""
    groups = np.column_stack([np.ones(len(cells), bool), members])
    is_present = ~np.isnan(cells)
    values = np.where(is_present, (cells - column.mean) / column.deviation, 0)
    rows, present = groups.sum(axis=0), groups[is_present].sum(axis=0)

    def hides(counts: Indices) -> NDArray[np.bool_]:
        small = is_small(counts, min_count)
        return np.append(small[0], np.full(len(small) - 1, small.any()))

    block = np.zeros((2, len(rows), len(FIGURES)))
    block[0, :, HIDDEN] = hides(present) | hides(rows)
    if min_count > 1 and len(distinct := np.unique(cells[is_present])) == 2:
        for value in distinct:  # as with 0 and 1, the mean is then a count
            block[0, 1:, HIDDEN] = np.maximum(
                block[0, 1:, HIDDEN], hides(groups[cells == value].sum(axis=0))[1:]
            )
    block[1, :, HIDDEN] = hides(present) | hides(rows) | hides(rows - present)
    block[0, :, COUNT] = np.where(block[1, :, HIDDEN], rows * (present > 0), present)
    block[1, :, COUNT] = rows - present
    for figure, power in (SUM, 1), (SQUARES, 2):
        block[0, :, figure] = values**power @ groups / present.clip(1) * block[0, :, COUNT]
    block[..., COUNT:] *= 1 - block[..., HIDDEN, None]
    return block


def _block(totals: Indices, table: Indices, min_count: int) -> Matrix:
    block = np.zeros((len(totals), 1 + table.shape[1], len(FIGURES)))
    block[:, 0, HIDDEN] = hidden = hidden_rows(totals, min_count)
    block[:, 1:, HIDDEN] = hidden_rows(table, min_count, hidden)[:, None]
    block[..., COUNT] = np.hstack([totals, table]) * (1 - block[..., HIDDEN])
    return block
