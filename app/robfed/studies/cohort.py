"""The cohort table, laid out as a paper's first table."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from robfed.report.wording import share, significant, whole
from robfed_common.data.spelling import column_key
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
    difference: str = ""


class CohortBlock(NamedTuple):
    """A part of the cohort table that fits across a page."""

    columns: list[CohortHeading]
    rows: list[CohortRow]

    @property
    def has_differences(self) -> bool:
        return any(row.difference for row in self.rows)


class CohortTables(NamedTuple):
    """The cohort tables by arm, by outcome and by site, each cut into blocks of columns."""

    by_arm: list[CohortBlock]
    by_outcome: list[CohortBlock]
    by_site: list[CohortBlock]
    is_withheld: bool
    is_cut_short: bool


def cohort(cells: Sequence[CohortCell], exposure: str) -> CohortTables:
    """Lays out a study's cohort cells as tables."""
    columns: dict[tuple[str, str], list[CohortCell]] = defaultdict(list)
    for cell in cells:
        columns[cell.by, cell.group].append(cell)
    everyone, arms, outcomes, sites = (
        [own for (by, _), own in columns.items() if by == wanted]
        for wanted in ("all", "exposure", "outcome", "site")
    )
    sites = [own for own in sites if any(cell.count is not None for cell in own)]
    return CohortTables(
        _blocks(everyone + arms, exposure) if arms else [],
        _blocks(everyone + outcomes) if outcomes or not arms else [],
        _blocks(sites[:MAX_COLUMNS]),
        any(cell.withheld for cell in cells),
        len(sites) > MAX_COLUMNS or any(len(own) > MAX_CELLS for own in everyone),
    )


def _blocks(columns: list[list[CohortCell]], exposure: str = "") -> list[CohortBlock]:
    if not columns:
        return []
    width = math.ceil(len(columns) / math.ceil(len(columns) / COLUMNS))
    return [_block(columns[at : at + width], exposure) for at in range(0, len(columns), width)]


def _block(columns: list[list[CohortCell]], exposure: str) -> CohortBlock:
    sizes = list(map(_size, columns))
    headings = [
        CohortHeading(_title(own[0], exposure), "" if size is None else f"n = {whole(size)}")
        for own, size in zip(columns, sizes, strict=True)
    ]
    lines = list(zip(*columns, strict=False))[:MAX_CELLS]
    lines = [line for line in lines if column_key(line[0].variable) != column_key(exposure)]
    return CohortBlock(headings, list(_rows(lines, sizes)))


def _title(label: CohortCell, exposure: str) -> str:
    if name := {"outcome": label.variable, "exposure": exposure}.get(label.by):
        return f"{name} = {label.group}"
    return label.group or "All"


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
                yield from _number_rows(line)
                continue
            if at == 0:
                yield CohortRow(variable, unit="n (%)")
            overall = line[:1] if first.by == "all" else line
            if first.level or any(cell.count or cell.withheld for cell in overall):
                counts = list(map(_count, line, sizes))
                yield CohortRow(
                    first.level, counts, "missing" * first.missing, True, _difference(line)
                )


def _number_rows(line: Sequence[CohortCell]) -> Iterator[CohortRow]:
    variable, difference = line[0].variable, _difference(line)
    counted = [cell.ones for cell in line if cell.deviation and cell.count]
    if counted and None not in counted:
        yield CohortRow(variable, list(map(_ones, line)), "n (%)", difference=difference)
        return
    yield CohortRow(variable, list(map(_mean, line)), "mean (SD)", difference=difference)
    if any(cell.median is not None for cell in line):
        yield CohortRow("", list(map(_median, line)), "median (quartiles)", is_level=True)


def _difference(line: Sequence[CohortCell]) -> str:
    known = [each for cell in line if (each := cell.standardised_difference) is not None]
    return f"{max(known, key=abs):z.2f}".replace("-", "−") if known else ""


def _ones(cell: CohortCell) -> str:
    return WITHHELD * bool(cell.withheld) or (
        "–" if cell.ones is None else share(cell.ones, cell.count)
    )


def _median(cell: CohortCell) -> str:
    if cell.median is None:
        return WITHHELD if cell.withheld or cell.count else "–"
    median, q1, q3 = (_figure(each, cell) for each in (cell.median, cell.q1, cell.q3))
    return f"{median} ({q1} to {q3})"


def _figure(value: float | None, cell: CohortCell) -> str:
    """Formats a value as finely as the cell's deviation, as a year of birth needs."""
    spread = abs(value or 0) / cell.deviation if cell.deviation else 1
    return significant(value, 2 + int(math.log10(min(max(spread, 10), 1e4))))


def _count(cell: CohortCell, size: int | None) -> str:
    if cell.withheld or cell.count is None:
        return f"≥ {whole(cell.count)}" if cell.count else WITHHELD
    return share(cell.count, size)


def _mean(cell: CohortCell) -> str:
    if cell.mean is None:
        return WITHHELD if cell.withheld else "–"
    mean = _figure(cell.mean, cell)
    return f"{mean} ({significant(cell.deviation)}){' †' * bool(cell.withheld and cell.count)}"
