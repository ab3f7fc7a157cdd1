"""The cohort table, Kaplan–Meier curves and the log-rank test, from the sites' counts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.schema import SchemaColumn
from robfed_common.studies.analysis import Analysis, Curves
from robfed_common.studies.cohort import levels
from robfed_common.studies.survival import split_survival_cells
from robfed_server.studies.robust import ALPHA
from robfed_server.studies.summary import CohortCell, LogRankGroup, SurvivalStep


def cohort_table(problem: Analysis, sites: Mapping[str, Vector], label: str) -> list[CohortCell]:
    """Returns the cohort table: a row for each level overall, by outcome and by site.

    `withheld` counts the sites that hide the cell. Its figures are then those of the other sites.
    """
    cells = {name: own.reshape(problem.cohort_shape) for name, own in sites.items()}
    total = np.sum(list(cells.values()), axis=0)
    columns = [("all", "", total[:, 0])]
    columns += [
        ("outcome", name, total[:, at]) for at, name in enumerate(problem.schema.classes, 1)
    ]
    columns += [("site", name, own[:, 0]) for name, own in cells.items()]
    names = [label, *(column.name for column in problem.variables[1:])]
    return [
        CohortCell(by=by, group=group, variable=name, **row)
        for by, group, figures in columns
        for name, column, own in zip(
            names, problem.variables, _blocks(problem, figures), strict=True
        )
        for row in _rows(column, own, 1 if by == "site" else len(sites))
    ]


def _blocks(problem: Analysis, figures: Matrix) -> list[Matrix]:
    return np.split(figures, np.cumsum([len(levels(each)) for each in problem.variables])[:-1])


def _rows(column: SchemaColumn, figures: Matrix, sites: int) -> Iterator[dict[str, Any]]:
    for level, (hidden, count, total, squares) in zip(levels(column), figures, strict=True):
        withheld, mean, deviation = round(hidden), np.nan, np.nan
        if level == "" and column.kind == "number":
            mean = column.mean + column.deviation * total / count
            variance = np.maximum(squares - total**2 / count, 0) / (count.round() - 1)
            deviation = column.deviation * np.sqrt(variance)
        yield {
            "level": level or "",
            "missing": level is None,
            "count": None if withheld >= sites and not count else round(count),
            "mean": mean,
            "deviation": deviation,
            "withheld": withheld,
        }


def survival_tables(
    curves: Curves, sites: Mapping[str, Vector]
) -> tuple[list[SurvivalStep], list[LogRankGroup]]:
    """Returns the table of Kaplan–Meier curves, and that of the log-rank test.

    The curves' intervals use Greenwood's variance on the log-log scale.
    """
    total = np.sum(list(sites.values()), axis=0)
    counts, excess, variance, hidden = split_survival_cells(total, len(curves.groups))
    counts, table = counts.round().clip(0), []
    ends = curves.grid.searchsorted(curves.times)
    starts = np.append(0, ends[:-1] + 1)
    for group, (censored, events) in zip(curves.groups, counts, strict=True):
        at_risk = (censored + events)[::-1].cumsum()[::-1]
        hazards = events / at_risk.clip(1)
        survival = np.cumprod(1 - hazards)
        spread = np.sqrt(np.cumsum(hazards / (at_risk.clip(1) - events))) / np.log(survival)
        lower, upper = (survival ** np.exp(side * ndtri(ALPHA / 2) * spread) for side in (1, -1))
        keys = "time", "at_risk", "events", "censored", "survival", "lower", "upper"
        since = (np.add.reduceat(each, starts) for each in (events, censored))
        whole = (list(map(round, each)) for each in (at_risk[starts], *since))
        rows = zip(curves.times, *whole, survival[ends], lower[ends], upper[ends], strict=True)
        table += [
            SurvivalStep(group=group, **dict(zip(keys, row, strict=True))) for row in rows if row[1]
        ]
    # Stratified by site, since each site ranks only its own times.
    freedom = np.linalg.matrix_rank(variance, rtol=1e-8, tol=None)
    statistic = excess @ np.linalg.pinv(variance, rtol=1e-8) @ excess if freedom else np.nan
    test = {"chi_squared": statistic, "df": freedom, "p_value": chdtrc(freedom, statistic)}
    return table, [
        LogRankGroup(
            group=group, rows=round(own.sum()), excess_events=more, withheld=round(sites), **test
        )
        for group, own, more, sites in zip(curves.groups, counts, excess, hidden, strict=True)
    ]
