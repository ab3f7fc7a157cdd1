"""The counts of complete cases that a regression's sums would show.

The sums over a level that few persons have are little more than those persons' rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from robfed_common.arrays import Indices
from robfed_common.data.schema import SchemaColumn
from robfed_common.studies.census import RangeTest, count_persons
from robfed_common.studies.imputation import is_missing
from robfed_common.studies.splines import supports

if TYPE_CHECKING:
    from robfed_common.studies.analysis import StudyRows

# With fewer rows than this for each term, the sums are nearly as many as the rows' values.
ROWS_PER_TERM = 3

ROWS = 0  # the cell that counts the complete cases


class Level(NamedTuple):
    """Some of the complete cases, such as those with `ward=B`.

    `cell` counts their persons. The next counts those without the event, and the next those with.
    `covariate` is its place among the model's, or None for the outcome and for all the cases.
    """

    name: str
    cell: int
    is_category: bool
    covariate: int | None


class Window(NamedTuple):
    """The values of a column that lie strictly between two knots of its spline."""

    name: str
    low: float
    high: float


Split: TypeAlias = SchemaColumn | Window


class Exposures(NamedTuple):
    """Tests for a rare level, a rare outcome, an outcome that is rare in a level, and few rows.

    `gaps` tests for two fits whose sums differ by only a few rows.
    """

    levels: RangeTest
    outcomes: RangeTest
    crossed: RangeTest
    rows: RangeTest
    gaps: RangeTest


@dataclass(frozen=True)
class Cases:
    """The layout of the counts.

    After `ROWS`, each column of categories has a count of the rows whose level is not agreed. Each
    of `gaps` is some columns, and counts the rows that lack exactly one of them. Then come the
    levels of the outcome and of each covariate. An imputed cell is in no level.
    """

    covariates: Sequence[Sequence[SchemaColumn]]
    categorical: Sequence[str]
    target: SchemaColumn | None
    terms: int
    is_logistic: bool
    gaps: Sequence[Sequence[str]] = ()

    @property
    def gap_cells(self) -> range:
        start = 1 + len(self.categorical)
        return range(start, start + len(self.gaps))

    @cached_property
    def levels(self) -> list[Level]:
        """The levels whose counts follow from the sums. The first is all the complete cases."""
        levels, cell = [], self.gap_cells.stop
        for covariate, splits in self._tables():
            is_category = {getattr(each, "kind", None) for each in splits} == {"category"}
            for sides in product(*map(_sides, splits)):
                if all(sides):
                    levels.append(Level(":".join(sides), cell, is_category, covariate))
                cell += 3
        return levels

    def counts(self, rows: "StudyRows", is_event: Any) -> Indices:
        def cells(split: Split) -> Any:
            return (rows.outcomes if split is self.target else rows.cells[split.name])[
                rows.complete
            ]

        counts = [np.array([len(rows), *(rows.unagreed[name] for name in self.categorical)])]
        for names in self.gaps:
            lacking = sum(is_missing(rows.cells[name][rows.complete]) for name in names)
            counts.append(count_persons(np.equal(lacking, 1) - 1, 1, rows.clusters))
        clusters = rows.clusters
        for _, splits in self._tables():
            codes, size = np.zeros(len(rows), int), prod(len(_sides(each)) for each in splits)
            for split in splits:
                own = cells(split)
                codes = codes * len(_sides(split)) + _codes(split, own)
                codes[is_missing(own)] = -size
            by_outcome = count_persons(2 * codes + is_event, 2 * size, clusters).reshape(size, 2)
            # One person may have rows of both outcomes.
            totals = by_outcome.sum(1) if clusters is None else count_persons(codes, size, clusters)
            counts.append(np.column_stack([totals, by_outcome]).ravel())
        return np.concatenate(counts)

    def exposures(
        self, min_count: int, *, is_total: bool, covariate: int | None = None
    ) -> Exposures:
        """Returns tests of which none may hold, for the sums to be read, or one covariate's terms.

        A study's total may have a level with two events, as any table of a rare outcome does. One
        site's own sums may not.
        """
        least = min(min_count, 2) if is_total else min_count
        levels = [
            level
            for level in self.levels
            if covariate is None or level.covariate in (None, covariate)
        ]
        return Exposures(
            RangeTest(tuple(level.cell for level in levels), 1, min_count),
            RangeTest(tuple(self.outcome_cells(levels[:1])), 1, min_count),
            RangeTest(tuple(self.outcome_cells(levels[1:])), 1, least),
            RangeTest((ROWS,), 1, ROWS_PER_TERM * self.terms * (min_count > 1)),
            RangeTest(tuple(self.gap_cells), 1, min_count),
        )

    def outcome_cells(self, levels: Sequence[Level]) -> Iterator[int]:
        """Yields the cells of those with the event, and in a logistic model of those without."""
        sides = (1, 2) if self.is_logistic else (2,)
        return (level.cell + side for level in levels for side in sides)

    def _tables(self) -> Iterator[tuple[int | None, Sequence[Split]]]:
        yield None, ()
        if self.target:
            yield None, (self.target,)
        for place, columns in enumerate(self.covariates):
            yield from ((place, splits) for splits in product(*map(_splits, columns)))


def _splits(column: SchemaColumn) -> list[Split]:
    windows = supports(column.knots) if column.kind == "number" else ()
    return [column, *(Window(column.name, *each) for each in windows)]


def _sides(split: Split) -> list[str]:
    """Returns the names of a column's levels. One whose count does not follow has the name ""."""
    if isinstance(split, Window):
        ends = {"above": split.low, "below": split.high}.items()
        words = " and ".join(f"{side} {end:.15g}" for side, end in ends if np.isfinite(end))
        return ["", f"{split.name} {words}"]
    if split.kind == "category":
        return [f"{split.name}={level}" for level in split.categories]
    usual, *other = split.common or (0,)
    return [f"{split.name}={usual:.15g}" * len(other), f"{split.name} other than {usual:.15g}"]


def _codes(split: Split, cells: Any) -> Indices:
    if isinstance(split, Window):
        return np.asarray((cells > split.low) & (cells < split.high), int)
    if split.kind == "category":
        return np.asarray(cells)
    return np.asarray(cells != (split.common or (0,))[0], int)
