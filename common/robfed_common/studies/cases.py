"""The counts of complete cases that a regression's sums would show.

The sums over a level that few persons have are little more than those persons' rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from robfed_common.arrays import Indices
from robfed_common.data.schema import SchemaColumn
from robfed_common.studies.census import RangeTest, count_persons

if TYPE_CHECKING:
    from robfed_common.studies.analysis import StudyRows

# With fewer rows than this for each term, the sums are nearly as many as the rows' values.
ROWS_PER_TERM = 3

ROWS = 0  # the cell that counts the complete cases


class Level(NamedTuple):
    """Some of the complete cases, such as those with `ward=B`.

    `cell` counts their persons. The next counts those without the event, and the next those with.
    """

    name: str
    cell: int
    is_category: bool


class Exposures(NamedTuple):
    """Tests for a rare level, a rare outcome, an outcome that is rare in a level, and few rows."""

    levels: RangeTest
    outcomes: RangeTest
    crossed: RangeTest
    rows: RangeTest


@dataclass(frozen=True)
class Cases:
    """The layout of the counts.

    After `ROWS`, each column of categories has a count of the rows whose level is not agreed. Then
    come the levels of the outcome and of each covariate.
    """

    covariates: Sequence[Sequence[SchemaColumn]]
    categorical: Sequence[str]
    target: SchemaColumn | None
    terms: int
    is_logistic: bool

    @property
    def levels(self) -> list[Level]:
        """The levels whose counts follow from the sums. The first is all the complete cases."""
        levels, cell = [], 1 + len(self.categorical)
        for columns in self._tables:
            for sides in product(*map(_sides, columns)):
                if all(sides):
                    is_category = bool(columns) and all(c.kind == "category" for c in columns)
                    levels.append(Level(":".join(sides), cell, is_category))
                cell += 3
        return levels

    def counts(self, rows: "StudyRows", is_event: Any) -> Indices:
        counts = [np.array([len(rows), *(rows.unagreed[name] for name in self.categorical)])]
        for columns in self._tables:
            codes, size = np.zeros(len(rows), int), prod(len(_sides(each)) for each in columns)
            for column in columns:
                cells = rows.outcomes if column is self.target else rows.cells[column.name]
                codes = codes * len(_sides(column)) + _codes(column, cells[rows.complete])
            by_outcome = count_persons(2 * codes + is_event, 2 * size, rows.clusters)
            totals = count_persons(codes, size, rows.clusters)
            counts.append(np.column_stack([totals, by_outcome.reshape(size, 2)]).ravel())
        return np.concatenate(counts)

    def exposures(self, min_count: int, *, is_total: bool) -> Exposures:
        """Returns tests of which none may hold, for the sums to be read.

        A study's total may have a level with two events, as any table of a rare outcome does. One
        site's own sums may not.
        """
        least = min(min_count, 2) if is_total else min_count
        return Exposures(
            RangeTest(tuple(level.cell for level in self.levels), 1, min_count),
            RangeTest(tuple(self.outcome_cells(self.levels[:1])), 1, min_count),
            RangeTest(tuple(self.outcome_cells(self.levels[1:])), 1, least),
            RangeTest((ROWS,), 1, ROWS_PER_TERM * self.terms * (min_count > 1)),
        )

    def outcome_cells(self, levels: Sequence[Level]) -> Iterator[int]:
        """Yields the cells of those with the event, and in a logistic model of those without."""
        sides = (1, 2) if self.is_logistic else (2,)
        return (level.cell + side for level in levels for side in sides)

    @property
    def _tables(self) -> list[Sequence[SchemaColumn]]:
        return [(), *([(self.target,)] if self.target else []), *self.covariates]


def _sides(column: SchemaColumn) -> list[str]:
    """Returns the names of a column's levels. One whose count does not follow has the name ""."""
    if column.kind == "category":
        return [f"{column.name}={level}" for level in column.categories]
    usual, *other = column.common or (0,)
    return [f"{column.name}={usual:.15g}" * len(other), f"{column.name} other than {usual:.15g}"]


def _codes(column: SchemaColumn, cells: Any) -> Indices:
    if column.kind == "category":
        return np.asarray(cells)
    return np.asarray(cells != (column.common or (0,))[0], int)
