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
from robfed_common.studies.cohort import ABSENT, CENSORED, NO_ARM, PRESENT, UNUSUAL
from robfed_common.studies.moments import Moments
from robfed_common.studies.operations import CountCohort, Opening, Tabulate
from robfed_common.studies.quantiles import QUARTILES, fewest_rows
from robfed_common.studies.regression import Glm
from robfed_server.studies.clearance import covered, passing
from robfed_server.studies.covers import LARGE, lower_bounds, with_covers
from robfed_server.studies.differences import add_differences
from robfed_server.studies.quartiles import pooled_quartiles
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import CohortCell

# So that a request stays within its limit however many cells there are.
CELLS_AT_ONCE = 4000

Figures = Mapping[int, Moments]


class CohortTable(NamedTuple):
    """The table, and the numbers of rows dropped: in all under "", and at each site that may say.

    `is_complete` says that it describes the model's complete cases, in place of all rows. `flow`
    has the count of each of the analysis's `flow_cells`, or None for a small one.
    """

    cells: list[CohortCell]
    is_complete: bool
    dropped: dict[str, int]
    flow: list[int | None]


def cohort_table(sites: Sites, problem: Analysis, label: str, *, is_grouped: bool) -> CohortTable:
    """Returns the cohort table: a row for each level overall, by outcome, by arm and by site."""
    extras = [*problem.flow_cells, *problem.residue_cells, *problem.curve_cells]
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
    hidden, small, large = table.hidden()
    shown = [
        cell for block in table.blocks for cell in block.ravel().tolist() if cell not in hidden
    ]
    pooled = table.read([*shown, *(cell for cell in problem.flow_cells if cell not in few)])
    quartiles, cells = table.quartiles(pooled), []
    # A few persons can have any number of rows.
    floors = table.floors(large, pooled, () if is_grouped else small) if large else {}
    headings = [("all", ""), *(("outcome", name) for name in problem.schema.classes)]
    flags: set[tuple[str, str, str]] = set()
    for at, (by, group) in enumerate([*headings, *(("exposure", a) for a in problem.cohort.arms)]):
        column = list(table.rows(by, group, at, pooled, quartiles, floors))
        if group != CENSORED and (group != NO_ARM or any(cell.count for cell in column)):
            cells += column
            flags.update((by, name, group) for name in table.flags(at, pooled))
    add_differences(cells, flags)
    own = table.by_site(pooled)
    for name, figures in own.items():
        cells += table.rows("site", name, 0, figures, {}, {})
    dropped = {
        name: round(sum(figures[cell].weight for cell in table.dropped_cells))
        for name, figures in {"": pooled, **own}.items()
        if figures.keys() >= set(table.dropped_cells)
    }
    flow = [round(pooled[cell].weight) if cell in pooled else None for cell in problem.flow_cells]
    return CohortTable(cells, is_complete, dropped, flow)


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

    @property
    def dropped_cells(self) -> range:
        """The cells of the rows that lack a covariate, and of those that lack the label."""
        return self.problem.flow_cells[:2]

    def hidden(self) -> tuple[set[int], set[int], set[int]]:
        """Returns the cells to hide, those that are small, and the large ones among the hidden."""
        layout, least = self.problem.cohort, self.sites.min_count
        within = partial(_within, self.sites, complete=self.complete)
        small, hidden, crossed = within(range(layout.size), 1, least), set(), []
        for column, block in zip(layout.variables, layout.blocks, strict=True):
            is_small = np.isin(block, list(small))
            if column.kind == "category":
                crossed += [block] if is_small.any() else []
                continue
            is_exposed = np.asarray(np.delete(is_small, ABSENT, axis=0).any(axis=0))
            for part in range(layout.width), *layout.partitions:
                tested = list(part[:1] if 0 in part else part)  # the first column covers all
                if is_small[ABSENT, tested].any():
                    hidden.update(block[ABSENT, part].tolist())
                if is_exposed[tested].any():
                    hidden.update(block[:UNUSUAL, part].ravel().tolist())
        others = [c for block in crossed for c in block.ravel().tolist() if c not in small]
        modest = within(others, least, LARGE)
        # A few missing cells are nobody's value, and are not worth a large count.
        telling = [block for block in crossed if not small.isdisjoint(block[:-1].ravel().tolist())]
        large = {cell for block in telling for cell in block.ravel().tolist()} - small - modest
        large -= within(sorted(large), 0, 1)
        for block in crossed:
            hidden |= with_covers(block, small, modest, layout.partitions, large)
        if exposure := self.problem.exposure:
            # The outcomes by arm repeat the arms by outcome, and the arms by arm their sizes.
            own, arms = layout.blocks[layout.variables.index(exposure)], layout.partitions[1]
            if not hidden.isdisjoint(own.ravel().tolist()):
                hidden.update(np.vstack([own, layout.blocks[0]])[:, arms].ravel().tolist())
        return hidden, small, large & hidden

    def floors(self, large: set[int], pooled: Figures, small: Collection[int]) -> dict[int, int]:
        """Returns the least that each large count which is hidden can be."""
        shown = {cell: round(figures.weight) for cell, figures in pooled.items()}
        ceilings = dict.fromkeys(small, self.sites.min_count - 1)
        bounds = lower_bounds(self.blocks, self.problem.cohort.partitions, shown, ceilings)
        return {cell: max(bounds[cell], LARGE) for cell in large}

    def quartiles(self, pooled: Figures) -> dict[int, list[float]]:
        """Returns the quartiles of each mean that is shown, unless a quarter is a small count."""
        pairs = zip(self.problem.cohort.variables, self.blocks, strict=True)
        means = (c for column, block in pairs if column.kind == "number" for c in block[PRESENT])
        cells = [int(cell) for cell in means if cell in pooled and pooled[cell].weight]
        fewest = fewest_rows(QUARTILES[0], self.sites.min_count)
        few = _within(self.sites, cells, 1, fewest, complete=self.complete)
        wanted = {cell: pooled[cell] for cell in cells if cell not in few}
        return pooled_quartiles(self.sites, wanted, complete=self.complete)

    def read(self, cells: Sequence[int]) -> Figures:
        openings = (cells[at : at + CELLS_AT_ONCE] for at in range(0, len(cells), CELLS_AT_ONCE))
        request = Tabulate(tuple(Opening(tuple(each)) for each in openings), self.complete)
        return _figures(cells, self.sites.total(request)) if cells else {}

    def by_site(self, pooled: Figures) -> dict[str, Figures]:
        """Returns each site's own figures, for the variables of which it may give them."""
        sites, dropped = self.sites, self.dropped_cells
        # A site's own sums are of its complete cases, so its table must not show the few others.
        residues = self.problem.residue_cells[:: self.problem.cohort.width]
        guards: Sequence[int]
        guards = () if self.complete else residues if isinstance(self.problem, Glm) else dropped[:1]
        guards = [*guards, self.problem.imputed_cell]  # validation counts the complete cases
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

    def flags(self, place: int, figures: Figures) -> Iterator[str]:
        """Yields the variables that hold only zeros and ones, in one column of the table."""
        variables = self.problem.cohort.variables
        for column, block in zip(variables, self.blocks, strict=True):
            own = figures.get(int(block[PRESENT, place])) if column.kind == "number" else None
            if own and own.weight > 1 and _is_flag(*own):
                yield self.label if column is variables[0] else column.name

    def rows(
        self,
        by: str,
        group: str,
        place: int,
        figures: Figures,
        quartiles: Mapping[int, list[float]],
        floors: Mapping[int, int],
    ) -> Iterator[CohortCell]:
        """Yields one column of the table. `place` is its place in each block."""
        variables = self.problem.cohort.variables
        for column, block in zip(variables, self.blocks, strict=True):
            levels = [*(column.categories if column.kind == "category" else [""]), None]
            for at, (level, cell) in enumerate(zip(levels, block[:, place].tolist(), strict=True)):
                count, mean, variance = figures.get(cell, (np.nan,) * 3)
                is_measured = column.kind == "number" and at == PRESENT and count > 1
                # Beside the column's size, a number's count gives that of its missing cells.
                is_cover = count < LARGE and level == "" and block[ABSENT, place] not in figures
                is_shown = cell in figures and not is_cover
                q1, median, q3 = quartiles.get(cell, (None,) * 3)
                is_flag = is_shown and is_measured and _is_flag(count, mean, variance)
                if column is not variables[0] or level != CENSORED:
                    yield CohortCell(
                        by=by,
                        group=group,
                        variable=self.label if column is variables[0] else column.name,
                        level=level or "",
                        missing=level is None,
                        count=round(count) if is_shown else floors.get(cell),
                        mean=mean if column.kind == "number" and at == PRESENT else None,
                        deviation=(variance * count / (count - 1)) ** 0.5 if is_measured else None,
                        withheld=int(not is_shown),
                        median=median,
                        q1=q1,
                        q3=q3,
                        ones=round(count * mean) if is_flag else None,
                        standardised_difference=None,
                    )


def _is_flag(count: float, mean: float, variance: float) -> bool:
    """Returns whether these are the moments of a whole number of ones among zeros."""
    ones = count * mean
    return abs(variance - mean * (1 - mean)) < 1e-13 and abs(ones - round(ones)) < 1e-6


def _figures(cells: Sequence[int], total: Sequence[int]) -> Figures:
    return {cell: Moments.of(total[3 * at : 3 * at + 3]) for at, cell in enumerate(cells)}
