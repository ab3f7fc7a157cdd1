"""The cohort table, laid out as a paper's first table."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from robfed.report.wording import share, significant, whole
from robfed_server.studies.summary import CohortCell

COLUMNS = 8  # as many as fit across a page
MAX_COLUMNS = 64
MAX_CELLS = 300  # in one column

WITHHELD = "withheld"


class CohortHeading(NamedTuple):
    """A column's heading in the cohort table."""

    title: str
    size: str


class CohortRow(NamedTuple):
    """A row of the cohort table. A variable's heading has no cells. Its levels follow, indented."""

    title: str
    cells: Sequence[str] = ()
    unit: str = ""
    is_level: bool = False


class CohortBlock(NamedTuple):
    """A part of the cohort table that fits across a page."""

    columns: list[CohortHeading]
    rows: list[CohortRow]


class CohortTables(NamedTuple):
    """The cohort tables by outcome and by site, each cut into blocks of columns."""

    by_outcome: list[CohortBlock]
    by_site: list[CohortBlock]
    is_withheld: bool
    is_cut_short: bool


def cohort(cells: Sequence[CohortCell]) -> CohortTables:
    """Lays out a study's cohort cells as tables."""
    columns: dict[tuple[str, str], list[CohortCell]] = defaultdict(list)
    for cell in cells:
        columns[cell.by, cell.group].append(cell)
    everyone, outcomes, sites = (
        [own for (by, _), own in columns.items() if by == wanted]
        for wanted in ("all", "outcome", "site")
    )
    sites = [own for own in sites if any(cell.count is not None for cell in own)]
    return CohortTables(
        _blocks(everyone + outcomes),
        _blocks(sites[:MAX_COLUMNS]),
        any(cell.withheld for cell in cells),
        len(sites) > MAX_COLUMNS or any(len(own) > MAX_CELLS for own in everyone),
    )


def _blocks(columns: list[list[CohortCell]]) -> list[CohortBlock]:
    if not columns:
        return []
    width = math.ceil(len(columns) / math.ceil(len(columns) / COLUMNS))
    return [_block(columns[at : at + width]) for at in range(0, len(columns), width)]


def _block(columns: list[list[CohortCell]]) -> CohortBlock:
    sizes = list(map(_size, columns))
    headings = [
        CohortHeading(_title(own[0]), "" if size is None else f"n = {whole(size)}")
        for own, size in zip(columns, sizes, strict=True)
    ]
    lines = list(zip(*columns, strict=False))[:MAX_CELLS]
    return CohortBlock(headings, list(_rows(lines, sizes)))


def _title(label: CohortCell) -> str:
    titles = {"all": "All", "outcome": f"{label.variable} = {label.group}"}
    return titles.get(label.by, label.group)


def _size(column: list[CohortCell]) -> int | None:
    """Returns a column's number of rows, from any variable of which nothing is withheld."""
    variables = (list(own) for _, own in groupby(column, lambda cell: cell.variable))
    known = (own for own in variables if not any(cell.withheld for cell in own))
    return next((sum(cell.count or 0 for cell in own) for own in known), None)


def _rows(lines: list[tuple[CohortCell, ...]], sizes: list[int | None]) -> Iterator[CohortRow]:
    for variable, own in groupby(lines, lambda line: line[0].variable):
        for at, line in enumerate(own):
            first = line[0]
            if not (first.level or first.missing):
                yield CohortRow(variable, list(map(_mean, line)), "mean (SD)")
                continue
            if at == 0:
                yield CohortRow(variable, unit="n (%)")
            overall = line[:1] if first.by == "all" else line
            if first.level or any(cell.count or cell.withheld for cell in overall):
                counts = list(map(_count, line, sizes))
                yield CohortRow(first.level, counts, "missing" * first.missing, is_level=True)


def _count(cell: CohortCell, size: int | None) -> str:
    if cell.withheld or cell.count is None:
        return f"≥ {whole(cell.count)}" if cell.count else WITHHELD
    return share(cell.count, size)


def _mean(cell: CohortCell) -> str:
    if cell.mean is None:
        return WITHHELD if cell.withheld else "–"
    # Enough digits that the mean is as fine as the deviation, such as for a year of birth.
    spread = abs(cell.mean) / cell.deviation if cell.deviation else 1
    mean = significant(cell.mean, 2 + int(math.log10(min(max(spread, 10), 1e4))))
    return f"{mean} ({significant(cell.deviation)}){' †' * bool(cell.withheld and cell.count)}"
