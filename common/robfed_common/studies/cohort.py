"""The layout of the cohort table, and a site's share of its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Indices, Vector
from robfed_common.data.records import MISSING
from robfed_common.data.schema import SchemaColumn
from robfed_common.errors import ProtocolError
from robfed_common.protocol.prime_field import FRACTION_BITS
from robfed_common.studies.census import count_persons
from robfed_common.studies.moments import power_sums

# The category that stands for all of a column's levels that are too rare to be named.
OTHER_LEVELS = "(other levels)"
# The arm of the rows that lack the exposure of interest.
NO_ARM = "(missing)"

# The rows of a variable that is a number. The last two are never shown. But if either is small, a
# mean gives a count or a value away.
PRESENT, ABSENT, UNUSUAL, USUAL = range(4)


class Members(NamedTuple):
    """The rows that a table describes: each variable's cells, their outcomes, arms and persons."""

    columns: list[NDArray[Any]]
    outcomes: Indices
    arms: Indices
    persons: Indices | None


@dataclass(frozen=True)
class CohortLayout:
    """Numbers the table's cells. The first variable is the label.

    `arms` are the levels of the exposure of interest, of which the last is for rows that have none.
    """

    variables: Sequence[SchemaColumn]
    classes: int
    arms: Sequence[str] = ()

    @property
    def width(self) -> int:
        """The number of columns: one for all rows, then one for each outcome and for each arm."""
        return 1 + self.classes + len(self.arms)

    @property
    def partitions(self) -> tuple[range, range]:
        """The columns of the outcomes, and those of the arms. Each set adds up to the first."""
        return range(1, 1 + self.classes), range(1 + self.classes, self.width)

    @cached_property
    def blocks(self) -> list[Indices]:
        """Each variable's cells: a row for each level, across the table's columns.

        The last row of a column of categories counts its missing cells.
        """
        blocks: list[Indices] = []
        start = 0
        for column in self.variables:
            rows = len(column.categories) + 1 if column.kind == "category" else 4
            blocks.append(start + np.arange(rows * self.width).reshape(rows, -1))
            start += blocks[-1].size
        return blocks

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    def counts(self, members: Members) -> Indices:
        """Returns the number of persons in each cell."""
        counts = []
        for block, codes in zip(self.blocks, self._codes(members), strict=True):
            tables = (
                sum(count_persons(each[rows], len(block), _taken(members, rows)) for each in codes)
                for rows in self._groups(members)
            )
            counts.append(np.column_stack(list(tables)).ravel())
        return np.concatenate(counts)

    def holders(self, members: Members) -> Indices:
        """Returns how many persons have a value of each variable, in each column."""
        counts = []
        for column, cells in zip(self.variables, members.columns, strict=True):
            has_value = cells != MISSING if column.kind == "category" else ~np.isnan(cells)
            for rows in self._groups(members):
                counts.append(count_persons((has_value & rows) - 1, 1, members.persons))
        return np.concatenate(counts)

    def figures(self, members: Members) -> list[list[int]]:
        """Returns each cell's number of rows, and any sums of x and x², in the prime field."""
        counts = self.counts(members._replace(persons=None)).tolist()
        figures = [[count << FRACTION_BITS, 0, 0] for count in counts]
        for column, values, block in zip(self.variables, members.columns, self.blocks, strict=True):
            if column.kind == "number":
                for cell, rows in zip(block[PRESENT], self._groups(members), strict=True):
                    figures[cell] = power_sums(values[rows & ~np.isnan(values)])
        return figures

    def ordered(self, members: Members, cell: int) -> Vector:
        """Returns the numbers of which a cell gives the mean, in rising order."""
        for column, values, block in zip(self.variables, members.columns, self.blocks, strict=True):
            if column.kind == "number" and cell in block[PRESENT]:
                rows = next(islice(self._groups(members), cell - block[PRESENT, 0], None))
                return np.sort(values[rows & ~np.isnan(values)])
        raise ProtocolError("a request for the quartiles of a cell that has no numbers")

    def _groups(self, members: Members) -> Iterator[NDArray[np.bool_]]:
        yield np.ones(len(members.outcomes), bool)
        yield from (members.outcomes == outcome for outcome in range(self.classes))
        yield from (members.arms == arm for arm in range(len(self.arms)))

    def _codes(self, members: Members) -> Iterator[list[Indices]]:
        """Yields, for each variable, the one or two rows of its block in which each row counts."""
        for column, cells in zip(self.variables, members.columns, strict=True):
            if column.kind == "category":
                yield [np.where(cells == MISSING, len(column.categories), cells)]
                continue
            usual, *other = column.common or (0,)
            sides = np.where(cells == usual, USUAL if other else -1, UNUSUAL)
            is_absent = np.isnan(cells)
            yield [np.where(is_absent, ABSENT, PRESENT), np.where(is_absent, -1, sides)]


def _taken(members: Members, rows: Any) -> Indices | None:
    return None if members.persons is None else members.persons[rows]


# The class of those with no event, where no row is censored.
CENSORED = "(censored)"
