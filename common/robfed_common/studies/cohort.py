"""The layout of the cohort table, and a site's share of its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Indices, Vector
from robfed_common.data.persons import count_holders, count_persons
from robfed_common.data.records import MISSING
from robfed_common.data.schema import NumberColumn, SchemaColumn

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
        counts: list[Any] = []
        groups, persons = list(self._groups(members)), members.persons
        for column, cells in zip(self.variables, members.columns, strict=True):
            if column.kind == "category":
                size = len(column.categories) + 1
                codes = np.where(cells == MISSING, size - 1, cells)
                by_group = [count_persons((codes + 1) * g - 1, size, persons) for g in groups]
                counts += list(np.column_stack(by_group).ravel())
            else:
                sides = product(_sides(column, cells), groups)
                counts += [count_holders(side & rows, persons) for side, rows in sides]
        return np.array(counts)

    def holders(self, members: Members) -> Indices:
        """Returns how many persons have a value of each variable, in each column."""
        counts = []
        for column, cells in zip(self.variables, members.columns, strict=True):
            has_value = cells != MISSING if column.kind == "category" else ~np.isnan(cells)
            counts += [count_holders(has_value & g, members.persons) for g in self._groups(members)]
        return np.array(counts)

    def _numbers(self, members: Members) -> Iterator[tuple[int, Vector]]:
        """Yields each cell that gives a mean, with the numbers of which it does."""
        # Rows are picked by index, which is several times quicker than by flags that alternate.
        groups: list[Any] = [slice(None)]
        groups += map(np.flatnonzero, islice(self._groups(members), 1, None))
        for column, cells, block in zip(self.variables, members.columns, self.blocks, strict=True):
            if column.kind == "number":
                has_gaps = np.isnan(cells).any()
                for cell, rows in zip(block[PRESENT].tolist(), groups, strict=True):
                    values = cells[rows]
                    yield cell, values[~np.isnan(values)] if has_gaps else values

    def ordered(self, members: Members) -> dict[int, list[Vector]]:
        """Returns the numbers of each cell that gives a mean, in parts that each rise.

        Those of all the rows are the outcomes' parts together, which spares half of the sorting.
        """
        is_split = self.classes and (members.outcomes != MISSING).all()
        wholes = {int(block[PRESENT, 0]) for block in self.blocks} if is_split else ()
        parts = {c: [np.sort(values)] for c, values in self._numbers(members) if c not in wholes}
        outcomes = self.partitions[0]
        return parts | {
            cell: [parts[cell + at][0] for at in outcomes] for cell in wholes if cell + 1 in parts
        }

    def _groups(self, members: Members) -> Iterator[NDArray[np.bool_]]:
        yield np.ones(len(members.outcomes), bool)
        yield from (members.outcomes == outcome for outcome in range(self.classes))
        yield from (members.arms == arm for arm in range(len(self.arms)))


def _sides(column: NumberColumn, cells: Vector) -> list[NDArray[np.bool_]]:
    """Returns which rows are `PRESENT`, `ABSENT`, `UNUSUAL` and `USUAL`."""
    usual, *other = column.common or (0,)
    is_absent, is_usual = np.isnan(cells), cells == usual
    return [~is_absent, is_absent, ~(is_absent | is_usual), is_usual & bool(other)]


# The class of those with no event, where no row is censored.
CENSORED = "(censored)"
