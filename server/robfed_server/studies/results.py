"""All that a finished regression reports."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_server.studies.diagnosis import running_off
from robfed_server.studies.estimates import Fit
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import (
    EstimateWithoutSite,
    SiteRows,
    StudySummary,
    StudyTables,
    TermEstimate,
)


def regression_results(fit: Fit, sites: Sites) -> StudySummary:
    """Returns a finished regression's tables, figures and warnings."""
    counts = [
        SiteRows(site=name, rows=own.rows, dropped=own.dropped) for name, own in fit.sites.items()
    ]
    results = _robust(fit, sites.max_byzantine) if sites.max_byzantine else _exact(fit, sites)
    results.tables.sites = counts
    if dropping := [f"{row.dropped:,} at {row.site}" for row in counts if row.dropped]:
        results.warnings.append(
            "Rows are dropped for a cell that is missing, or that their site withholds: "
            f"{', '.join(dropping[:12])}{', …' * (len(dropping) > 12)}."
        )
    has_events = getattr(fit.problem, "event", None) is not None
    results.rows, results.dropped = fit.pooled.rows, fit.pooled.dropped
    results.events = round(fit.pooled.events) if has_events else None
    results.errors = "sandwich" if fit.uses_sandwich else "model"
    results.max_byzantine = sites.max_byzantine
    return results


def _exact(fit: Fit, sites: Sites) -> StudySummary:
    estimates = fit.estimates(by_site=not sites.are_groups)
    tables = StudyTables(estimates=estimates, covariance=fit.covariance())
    if len(fit.sites) > 1:
        tables.without_site = _moves(fit, estimates, fit.without_each_site())
    likelihood = fit.log_likelihood
    aic = 2 * (fit.parameters - likelihood)
    return StudySummary(tables=tables, log_likelihood=likelihood, aic=aic)


def _robust(fit: Fit, max_byzantine: int) -> StudySummary:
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
    fit: Fit, estimates: list[TermEstimate], without: Iterable[Vector]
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
    ]
