"""The counts of complete cases that a regression's sums would show.

The sums over a level that few persons have are little more than those persons' rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from robfed_common.arrays import Indices
from robfed_common.data.persons import count_holders, count_persons
from robfed_common.data.schema import SchemaColumn
from robfed_common.studies.census import RangeTest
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

    `imputed` tests for so few imputed rows that two imputations' sums would show them.
    """

    levels: RangeTest
    outcomes: RangeTest
    crossed: RangeTest
    rows: RangeTest
    imputed: RangeTest


@dataclass(frozen=True)
class Cases:
    """The layout of the counts.

    After `ROWS`, each column of categories has a count of the rows whose level is not agreed. Each
    `imputed` column has a count of its gaps. Then come the levels of the outcome and of each
    covariate. An imputed cell is in no level.

    A subgroup's fit leaves out the rows that lack its column, so two fits' sums give the sums of
    those rows. Each of `gaps` is some such columns. The levels are repeated for it, among the rows
    that lack exactly one of them.
    """

    covariates: Sequence[Sequence[SchemaColumn]]
    categorical: Sequence[str]
    target: SchemaColumn | None
    terms: int
    is_logistic: bool
    imputed: Sequence[str] = ()
    gaps: Sequence[Sequence[str]] = ()

    @property
    def imputed_cells(self) -> range:
        start = 1 + len(self.categorical)
        return range(start, start + len(self.imputed))

    @cached_property
    def levels(self) -> list[Level]:
        """The levels whose counts follow from the sums. The first is all the complete cases."""
        levels, cell = [], self.imputed_cells.stop
        for covariate, splits in self._tables():
            is_category = {getattr(each, "kind", None) for each in splits} == {"category"}
            for sides in product(*map(_sides, splits)):
                if all(sides):
                    levels.append(Level(":".join(sides), cell, is_category, covariate))
                cell += 3
        return levels

    def counts(self, rows: "StudyRows", is_event: Any) -> Indices:
        def lacks(name: str) -> Any:
            return is_missing(rows.cells[name][rows.complete])

        counts = [len(rows), *(rows.unagreed[name] for name in self.categorical)]
        counts += [count_holders(lacks(name), rows.clusters) for name in self.imputed]
        parts = [True, *(np.equal(sum(map(lacks, names)), 1) for names in self.gaps)]
        levels = (each for among in parts for each in self._level_counts(rows, is_event, among))
        return np.concatenate([counts, *levels])

    def _level_counts(self, rows: "StudyRows", is_event: Any, among: Any) -> Iterator[Indices]:
        clusters = rows.clusters
        for _, splits in self._tables():
            codes, size = np.zeros(len(rows), int) + among - 1, 1
            for split in splits:
                cells = rows.outcomes if split is self.target else rows.cells[split.name]
                own, sides = cells[rows.complete], len(_sides(split))
                codes, size = codes * sides + _codes(split, own), size * sides
                codes[is_missing(own)] = -1
            by_outcome = count_persons(2 * codes + is_event, 2 * size, clusters).reshape(size, 2)
            # One person may have rows of both outcomes.
            totals = by_outcome.sum(1) if clusters is None else count_persons(codes, size, clusters)
            yield np.column_stack([totals, by_outcome]).ravel()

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
            RangeTest(tuple(self.imputed_cells), 1, self.fewest_apart(min_count)),
        )

    def gap_tests(self, min_count: int, *, is_total: bool) -> Iterator[list[RangeTest]]:
        """Yields, for each of `gaps`, tests of which none may hold."""
        size = 3 * sum(prod(len(_sides(each)) for each in splits) for _, splits in self._tables())
        few = RangeTest((self.levels[0].cell,), 1, self.fewest_apart(min_count))
        tests = few, *self.exposures(min_count, is_total=is_total)[:3]
        for place in range(1, 1 + len(self.gaps)):
            yield [replace(t, cells=tuple(cell + place * size for cell in t.cells)) for t in tests]

    def fewest_apart(self, min_count: int) -> int:
        """Returns by how many rows two fits must differ. The sums of fewer would show them."""
        return max(min_count, self.terms) if min_count > 1 else 1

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
