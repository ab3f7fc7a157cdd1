"""All that a finished regression reports of its fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_common.studies.regression import Cox, Regression
from robfed_server.studies.diagnosis import running_off
from robfed_server.studies.effects import joint_tests, spline_curves, subgroup_effects
from robfed_server.studies.estimates import REST, RegressionFit
from robfed_server.studies.inference import Inference, Robust, Rubin, Wald
from robfed_server.studies.summary import (
    EstimateWithoutSite,
    SiteRows,
    StudySummary,
    StudyTables,
    TermEstimate,
)


def regression_results(
    fit: RegressionFit, variants: Sequence[Inference], names: Sequence[str], *, are_groups: bool
) -> StudySummary:
    """Returns a finished regression's tables and figures. `names` are its sites."""
    problem, main = fit.problem, variants[0]
    tables = StudyTables(
        estimates=main.table(() if are_groups else names),
        joint_tests=list(joint_tests(main)),
        splines=list(spline_curves(main)),
        subgroups=list(subgroup_effects(variants)) if variants[1:] else [],
        sites=[
            SiteRows(site=n, rows=fit.sites[n].rows if n in fit.sites else None, dropped=None)
            for n in names
        ],
    )
    results = StudySummary(tables=tables, rows=fit.pooled.rows, dropped=None)
    results.events = None if problem.event is None else round(fit.pooled.events)
    results.errors = "sandwich" if fit.uses_sandwich else "model"
    numbers = (column for column in problem.schema.columns if column.kind == "number")
    if knots := {column.name: list(column.knots) for column in numbers if column.knots}:
        results.knots = knots
    if problem.task.imputations:
        results.imputed = list(problem.schema.imputed)
    if isinstance(main, Wald | Rubin):
        tables.covariance = _covariance(main, fit.names)
    if isinstance(main, Robust):  # a liar could give the likelihood and the covariance any value
        tables.without_site = _moves(fit, tables.estimates, _robust_without_each_site(main))
    elif isinstance(main, Wald) and not problem.task.penalty:
        if len(fit.sites) > 1:
            tables.without_site = _moves(fit, tables.estimates, fit.without_each_site())
        results.log_likelihood = fit.log_likelihood
        results.aic = 2 * (fit.parameters - fit.log_likelihood)
    results.max_byzantine = main.max_byzantine if isinstance(main, Robust) else 0
    return results


def _covariance(
    inference: Wald | Rubin, names: Sequence[str]
) -> list[dict[str, str | float | None]]:
    shared = slice(inference.problem.has_site_effects, None)
    units, names = inference.problem.to_units[shared], names[shared]
    rows = (dict(zip(names, row, strict=True)) for row in units @ inference.covariance @ units.T)
    return [{"": name, **row} for name, row in zip(names, rows, strict=True)]


def _robust_without_each_site(robust: Robust) -> Iterator[Vector]:
    own = robust.terms
    for is_out in np.eye(len(own.errors), dtype=bool):
        yield replace(own, errors=np.where(is_out[:, None], np.inf, own.errors)).location


def robust_warnings(robust: Inference) -> Iterator[str]:
    """Yields the doubts about a fit that withstands liars. Any other fit has none."""
    if not isinstance(robust, Robust):
        return
    fit, own, free, liars = robust.fit, robust.terms, robust.problem.free, robust.max_byzantine
    if names := list(compress(fit.names, np.isnan(own.location) * free)):
        yield (
            f"No more than {liars} sites can estimate {listing(names)} from their own "
            "rows, and those might all be lying. So there is no estimate."
        )
    if names := running_off(fit, liars):
        yield (
            f"Possible separation: the estimate of {listing(names)} was still growing when the fit "
            "ended. If the outcome follows perfectly from it in some rows, its interval is void."
        )
    is_rare = np.isfinite(own.location) & (own.has_majority == 0)
    if names := list(compress(fit.names, is_rare * free)):
        yield (
            f"Liars could be most of those who can estimate {listing(names)}, and could have kept "
            "that estimate from converging. Merge rare levels with data.recode."
        )
    if names := list(compress(fit.names, own.do_differ * free)):
        remedy = " For the intercept, set task.site_effects = true." * ("intercept" in names)
        yield (
            f"More than {liars} sites are at odds with the rest about {listing(names)}. "
            f"So the interval spans the sites' own intervals, and there is no p-value.{remedy}"
        )


def imputation_warnings(problem: Regression) -> Iterator[str]:
    if isinstance(problem, Cox) and (names := problem.schema.imputed):
        yield (
            "Imputation is approximate in a Cox model. If the effect of an imputed column "
            f"({listing(names)}) is strong, it is underestimated, and its interval may miss it."
        )


def _moves(
    fit: RegressionFit, estimates: list[TermEstimate], without: Iterable[Vector]
) -> list[EstimateWithoutSite]:
    first = int(fit.problem.has_site_effects)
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
