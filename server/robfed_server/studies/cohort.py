"""The cohort table: exact figures of the pooled rows, with the small cells hidden."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from robfed_common.arrays import Indices
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.studies.analysis import Analysis
from robfed_common.studies.census import RangeTest
from robfed_common.studies.cohort import ABSENT, CENSORED, PRESENT, UNUSUAL
from robfed_common.studies.moments import Moments
from robfed_common.studies.operations import CountCohort, Opening, Tabulate
from robfed_common.studies.regression import Glm
from robfed_server.studies.clearance import covered, passing
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import CohortCell

# A count under this may be hidden to cover a small one. A larger one is always given.
LARGEST_COVER = 100
# So that a request stays within its limit however many cells there are.
CELLS_AT_ONCE = 4000

Figures = Mapping[int, Moments]


class CohortTable(NamedTuple):
    """The table, and the numbers of rows dropped: in all under "", and at each site that may say.

    `is_complete` says that it describes the model's complete cases, in place of all rows.
    """

    cells: list[CohortCell]
    is_complete: bool
    dropped: dict[str, int]


def cohort_table(sites: Sites, problem: Analysis, label: str) -> CohortTable:
    """Returns the cohort table: a row for each level overall, by outcome and by site."""
    extras = [*problem.dropped_cells, *problem.residue_cells, *problem.curve_cells]
    few = _within(sites, extras, 1, sites.min_count, complete=False)
    curves = zip(problem.curves.groups if problem.curves else (), problem.curve_cells, strict=True)
    if rare := [name for name, cell in curves if cell in few]:
        raise InputError(
            f"Too rare: fewer than {sites.min_count} persons with a time are in the group "
            f"{listing(rare)}. Merge the levels of task.by with data.recode."
        )
    # A GLM's sums hold each covariate's total. Those of all rows would give a few dropped back.
    is_complete = isinstance(problem, Glm) and not few.isdisjoint(problem.residue_cells)
    table = _Table(sites, problem, label, is_complete)
    hidden = table.hidden()
    shown = [
        cell for block in table.blocks for cell in block.ravel().tolist() if cell not in hidden
    ]
    pooled = table.read([*shown, *problem.dropped_cells * few.isdisjoint(problem.dropped_cells)])
    cells = list(table.rows("all", "", 0, pooled))
    for at, name in enumerate(problem.schema.classes, 1):
        cells += table.rows("outcome", name, at, pooled) if name != CENSORED else ()
    own = table.by_site(pooled)
    for name, figures in own.items():
        cells += table.rows("site", name, 0, figures)
    dropped = {
        name: round(sum(figures[cell].weight for cell in problem.dropped_cells))
        for name, figures in {"": pooled, **own}.items()
        if problem.dropped_cells[0] in figures
    }
    return CohortTable(cells, is_complete, dropped)


def _within(sites: Sites, cells: Sequence[int], low: int, high: int, *, complete: bool) -> set[int]:
    """Returns those of the cells whose pooled count is from `low` to `high` − 1."""
    found: set[int] = set()
    for start in range(0, len(cells), CELLS_AT_ONCE):
        some = cells[start : start + CELLS_AT_ONCE]
        census = CountCohort(tuple(RangeTest((cell,), low, high) for cell in some), complete)
        found.update(compress(some, sites.holds(census)))
    return found


@dataclass(frozen=True)
class _Table:
    sites: Sites
    problem: Analysis
    label: str
    complete: bool

    @property
    def blocks(self) -> list[Indices]:
        """The cells that can be shown."""
        layout = self.problem.cohort
        return [
            block if column.kind == "category" else block[:UNUSUAL]
            for column, block in zip(layout.variables, layout.blocks, strict=True)
        ]

    def hidden(self) -> set[int]:
        """Returns the cells that are small, or whose figures would give a small count away."""
        layout, least = self.problem.cohort, self.sites.min_count
        within = partial(_within, self.sites, complete=self.complete)
        small, hidden, crossed = within(range(layout.size), 1, least), set(), []
        for column, block in zip(layout.variables, layout.blocks, strict=True):
            is_small = np.isin(block, list(small))
            if column.kind == "category":
                crossed += [block] if is_small.any() else []
                continue
            if is_small[ABSENT].any():
                hidden.update(block[ABSENT, 0 if is_small[ABSENT, 0] else 1 :].tolist())
            is_exposed = np.asarray(np.delete(is_small, ABSENT, axis=0).any(axis=0))
            if is_exposed.any():
                hidden.update(block[:UNUSUAL, 0 if is_exposed[0] else 1 :].ravel().tolist())
        others = [c for block in crossed for c in block.ravel().tolist() if c not in small]
        modest = within(others, least, LARGEST_COVER)
        return hidden.union(*(with_covers(block, small, modest) for block in crossed))

    def read(self, cells: Sequence[int]) -> Figures:
        openings = (cells[at : at + CELLS_AT_ONCE] for at in range(0, len(cells), CELLS_AT_ONCE))
        request = Tabulate(tuple(Opening(tuple(each)) for each in openings), self.complete)
        return _figures(cells, self.sites.total(request)) if cells else {}

    def by_site(self, pooled: Figures) -> dict[str, Figures]:
        """Returns each site's own figures, for the variables of which it may give them."""
        sites, dropped = self.sites, self.problem.dropped_cells
        # A site's own sums are of its complete cases, so its table must not show the few others.
        residues = self.problem.residue_cells[:: 1 + len(self.problem.schema.classes)]
        guards = () if self.complete else residues if isinstance(self.problem, Glm) else dropped[:1]
        pairs = zip(self.blocks, self.problem.cohort.blocks, strict=True)
        wanted = [
            (shown[:, 0].tolist(), [*every[:, 0].tolist(), *guards]) for shown, every in pairs
        ]
        wanted.append((list(dropped), list(dropped)))
        wanted = [(cells, tested) for cells, tested in wanted if pooled.keys() >= set(cells)]
        topics = [[RangeTest(tuple(tested), 1, sites.min_count)] for _, tested in wanted]
        ask = partial(CountCohort, complete=self.complete)
        cleared = covered(sites, ask, topics, passing(sites, ask, topics))
        openings = [
            Opening(tuple(cells), sites.clients(set(sites.names) - set(names)))
            for (cells, _), names in zip(wanted, cleared, strict=True)
        ]
        teams = [(name,) for name in sites.names if any(name in each for each in cleared)]
        totals = sites.totals(Tabulate(tuple(openings), self.complete), teams) if teams else {}
        asked = [
            (cell, names)
            for (cells, _), names in zip(wanted, cleared, strict=True)
            for cell in cells
        ]
        own: dict[str, Figures] = {name: {} for name in sites.names}
        for (name,), total in totals.items():
            figures = _figures([cell for cell, _ in asked], total)
            own[name] = {cell: figures[cell] for cell, names in asked if name in names}
        return own

    def rows(self, by: str, group: str, place: int, figures: Figures) -> Iterator[CohortCell]:
        """Yields one column of the table. `place` is its place in each block."""
        variables = self.problem.cohort.variables
        for column, block in zip(variables, self.blocks, strict=True):
            levels = [*(column.categories if column.kind == "category" else [""]), None]
            for at, (level, cell) in enumerate(zip(levels, block[:, place].tolist(), strict=True)):
                count, mean, variance = figures.get(cell, (np.nan,) * 3)
                is_measured = column.kind == "number" and at == PRESENT and count > 1
                # Beside the column's size, a number's count gives that of its missing cells.
                is_cover = (
                    count < LARGEST_COVER and level == "" and block[ABSENT, place] not in figures
                )
                is_shown = cell in figures and not is_cover
                if column is not variables[0] or level != CENSORED:
                    yield CohortCell(
                        by=by,
                        group=group,
                        variable=self.label if column is variables[0] else column.name,
                        level=level or "",
                        missing=level is None,
                        count=round(count) if is_shown else None,
                        mean=mean if column.kind == "number" and at == PRESENT else None,
                        deviation=(variance * count / (count - 1)) ** 0.5 if is_measured else None,
                        withheld=int(not is_shown),
                    )


def with_covers(block: Indices, small: Collection[int], modest: Collection[int]) -> set[int]:
    """Returns a block's small cells, and the `modest` ones that are hidden to cover them.

    Each row and each column has a known total. So one with a hidden cell needs another, and one of
    them must not be small: two small counts that add up to 2 are both 1.
    """
    hidden = {cell for cell in block.ravel().tolist() if cell in small}
    lines = [line[::-1].tolist() for line in (*block, *block.T)]
    while True:
        for line in lines:
            own = hidden.intersection(line)
            covers = [cell for cell in line if cell in modest and cell not in own]
            if own and covers and (len(own) == 1 or own.issubset(small)):
                # One in a line that is already in part hidden costs least.
                hidden.add(max(covers, key=lambda cell: _touching(cell, lines, hidden)))
                break
        else:
            return hidden


def _touching(cell: int, lines: Sequence[Sequence[int]], hidden: set[int]) -> int:
    return sum(cell in line and not hidden.isdisjoint(line) for line in lines)


def _figures(cells: Sequence[int], total: Sequence[int]) -> Figures:
    return {cell: Moments.of(total[3 * at : 3 * at + 3]) for at, cell in enumerate(cells)}
