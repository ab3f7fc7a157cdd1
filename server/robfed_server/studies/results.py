"""All that a finished regression reports."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import cast

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_common.studies.analysis import Analysis
from robfed_common.studies.settings import SurvivalSettings
from robfed_server.plan import Plan
from robfed_server.studies.cohort import cohort_table
from robfed_server.studies.curves import survival_tables
from robfed_server.studies.diagnosis import running_off
from robfed_server.studies.estimates import REST, RegressionFit
from robfed_server.studies.limits import MIN_CLUSTERS
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import (
    CohortCell,
    EstimateWithoutSite,
    SiteRows,
    StudySummary,
    StudyTables,
    TermEstimate,
)


def regression_results(
    fit: RegressionFit, sites: Sites, names: Sequence[str], *, is_clustered: bool
) -> StudySummary:
    """Returns a finished regression's tables, figures and warnings. `names` are its sites."""
    if sites.max_byzantine:
        results = _robust(fit, sites.max_byzantine)
    else:
        has_sandwich = not is_clustered or fit.pooled.persons >= MIN_CLUSTERS
        results = _exact(fit, () if sites.are_groups else names, has_sandwich=has_sandwich)
    results.tables.sites = [
        SiteRows(site=name, rows=fit.sites[name].rows if name in fit.sites else None, dropped=None)
        for name in names
    ]
    results.rows, results.dropped = fit.pooled.rows, None
    results.events = None if fit.problem.event is None else round(fit.pooled.events)
    results.errors = "sandwich" if fit.uses_sandwich else "model"
    results.max_byzantine = sites.max_byzantine
    return results


def add_descriptions(results: StudySummary, sites: Sites, problem: Analysis, plan: Plan) -> None:
    """Adds the cohort table, the numbers of rows dropped, and any survival curves."""
    tables, cohort = results.tables, cohort_table(sites, problem, str(plan.data.label))
    if problem.curves:
        has_times = bool(cast(SurvivalSettings, plan.task).times)
        found = survival_tables(sites, problem.curves, keeps_unreached=has_times)
        tables.survival, tables.log_rank = found
    if cohort.is_complete:
        tables.complete_cases = cohort.cells
        blank = {"count": None, "mean": None, "deviation": None, "withheld": 1}
        tables.cohort = [cell.model_copy(update=blank) for cell in cohort.cells]
        results.warnings.append(
            "cohort.csv is blank: beside the model's sums, it would give away a few of the rows "
            "that the model drops. complete_cases.csv describes the others."
        )
    else:
        tables.cohort = cohort.cells
    if results.rows is None:
        return
    results.dropped = cohort.dropped.get("")
    for row in tables.sites:
        row.dropped = cohort.dropped.get(row.site)
        if row.rows is None and cohort.is_complete:
            row.rows = site_sizes(cohort.cells).get(row.site)
    if results.dropped != 0:
        number = "some" if results.dropped is None else f"{results.dropped:,}"
        results.warnings.append(f"The model drops {number} rows for a cell that is missing.")


def site_sizes(cells: Sequence[CohortCell]) -> dict[str, int]:
    """Returns the number of rows of each site whose column of a cohort table gives it."""
    sizes: Counter[str] = Counter()
    for cell in cells:
        if cell.by == "site" and cell.variable == cells[0].variable and cell.count:
            sizes[cell.group] += cell.count
    return dict(sizes)


def _exact(fit: RegressionFit, intercepts: Sequence[str], *, has_sandwich: bool) -> StudySummary:
    estimates = fit.estimates(intercepts, has_sandwich=has_sandwich)
    tables = StudyTables(estimates=estimates, covariance=fit.covariance())
    if len(fit.sites) > 1:
        tables.without_site = _moves(fit, estimates, fit.without_each_site())
    likelihood = fit.log_likelihood
    aic = 2 * (fit.parameters - likelihood)
    return StudySummary(tables=tables, log_likelihood=likelihood, aic=aic)


def _robust(fit: RegressionFit, max_byzantine: int) -> StudySummary:
    """Returns the tables and warnings of a robust fit.

    A liar could give the likelihood and the covariance any value, so neither is reported.
    """
    own = fit.site_estimates(fit.to_units, max_byzantine)
    own = replace(own, estimates=own.estimates + fit.in_units(fit.coefficients))
    estimates, warnings = fit.robust_estimates(own), []
    without = (
        replace(own, errors=np.where(np.arange(len(fit.sites))[:, None] == at, np.inf, own.errors))
        for at in range(len(fit.sites))
    )
    moves = _moves(fit, estimates, (each.location for each in without))
    if names := list(compress(fit.names, np.isnan(own.location) * fit.free)):
        warnings.append(
            f"No more than {max_byzantine} sites can estimate {listing(names)} from their own "
            "rows, and those might all be lying. So there is no estimate."
        )
    if names := running_off(fit, max_byzantine):
        warnings.append(
            f"Possible separation: the estimate of {listing(names)} was still growing when the fit "
            "ended. If the outcome follows perfectly from it in some rows, its interval is void."
        )
    is_rare = np.isfinite(own.location) & (own.has_majority == 0)
    if names := list(compress(fit.names, is_rare * fit.free)):
        warnings.append(
            f"Liars could be most of those who can estimate {listing(names)}, and could have kept "
            "that estimate from converging. Merge rare levels with data.recode."
        )
    if names := list(compress(fit.names, own.do_differ * fit.free)):
        warnings.append(
            f"More than {max_byzantine} sites are at odds with the rest about {listing(names)}. "
            "So the interval spans the sites' own intervals, and there is no p-value."
            + " For the intercept, set task.site_effects = true."
            * ("intercept" in names)
        )
    return StudySummary(
        tables=StudyTables(estimates=estimates, without_site=moves), warnings=warnings
    )


def _moves(
    fit: RegressionFit, estimates: list[TermEstimate], without: Iterable[Vector]
) -> list[EstimateWithoutSite]:
    first = int(fit.has_site_effects)
    return [
        EstimateWithoutSite(
            site=site,
            term=row.term,
            estimate=value,
            change=None if row.estimate is None else value - row.estimate,
        )
        for site, values in zip(fit.sites, without, strict=True)
        for row, value in zip(estimates, values[first:], strict=False)
        if site != REST
    ]
