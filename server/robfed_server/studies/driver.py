"""Drives a study: Newton's method if it has a model, and then its tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.spelling import listing
from robfed_common.errors import DivergedError, InputError, RunError
from robfed_common.studies.analysis import Analysis
from robfed_common.studies.regression import Cox, Regression
from robfed_common.studies.settings import MAX_ITERATIONS
from robfed_common.tasks.context import RunContext
from robfed_server.run.driver import Driver
from robfed_server.run.resources import Resources
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables
from robfed_server.setup.negotiation import Agreement
from robfed_server.stateful import Progress
from robfed_server.studies import diagnosis, newton
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.fitting import Fitting
from robfed_server.studies.negotiation import negotiate_study
from robfed_server.studies.results import add_descriptions, regression_results, site_sizes
from robfed_server.studies.sites import Sites, SitesLostError, SpoiledError
from robfed_server.studies.summary import StudySummary, StudyTables
from robfed_server.transport.base import QuorumLostError

_TOO_LARGE = "The model's first sums are not finite. Look for extreme values, or rescale a column."


@dataclass(frozen=True, kw_only=True)
class StudyState(Progress):
    """The state of a fit.

    `best` are the coefficients to step back to: those of the highest likelihood so far or, against
    liars, those nearest to the sites' own estimates. `sites` are those in the last round's sums.
    `results` is the finished study's summary, as plain data.
    """

    coefficients: Vector
    best: Vector
    best_likelihood: float = -np.inf
    best_distance: float = np.inf
    sites: list[str] = field(default_factory=list)
    rounds: int = 0
    results: dict[str, Any] = field(default_factory=dict)


class StudyDriver(Driver[StudyState]):
    """Fits the model, if the study has one, and then collects its tables."""

    def __init__(self, run: Resources, context: RunContext, *, tabulates: bool = True) -> None:
        super().__init__(run, context)
        self.plan, self.analysis = run.plan, cast(Analysis, context.predictor)
        self.method, self._tabulates = run.plan.task.kind, tabulates
        self.defense = "robust intervals" if run.registry.max_byzantine else "no trimming"
        self._fitting: Fitting | None = None
        # It stays so when every liar has been caught, and the fit is then exact.
        self._is_wary = bool(run.registry.max_byzantine)

    @cached_property
    def sites(self) -> Sites:
        sites = Sites(self.run)
        # One that joined after the schema was agreed may not fit it.
        sites.keep([name for name in sites.names if self.run.registry.records[name].rows])
        return sites

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        return negotiate_study(run)

    def start(self) -> StudyState:
        zero = np.zeros(self.analysis.size)
        return StudyState(coefficients=zero, best=zero)

    def model(self, state: StudyState) -> Arrays:
        return {"parameters": state.coefficients}

    def step(self, state: StudyState) -> StudyState:
        if state.sites and not self._is_wary and self._fitting is None:
            self._check_loss(set(state.sites) - set(self.sites.names))
            self.sites.keep(state.sites)
        while True:
            try:
                with np.errstate(all="ignore"):  # a figure that is undefined is NaN, and then blank
                    return self._step(state)
            except SitesLostError as error:
                if not self._is_wary:
                    self._check_loss(error.names if state.rounds else ())
                    self._fitting = None

    def without(self, others: Resources, site: str) -> Self:
        if not self._may_subtract([site]):
            raise RunError(
                "its own sums are withheld, as they or another site's hold a small count, and the "
                "totals with and without it would give them back"
            )
        return type(self)(others, self.context, tabulates=False)

    def closing_warnings(self, state: StudyState) -> list[str]:
        return list(state.results.get("warnings", ()))

    def report(self, state: StudyState, summary: Summary) -> None:
        """Adds the study's results, and puts exact counts of rows in place of the rounded ones."""
        rows = {}
        if state.results:
            summary.study = study = StudySummary.model_validate(state.results)
            write_tables(self.run.folder.path, study.tables.written())
            rows = site_sizes(study.tables.cohort)
        for client in summary.clients:
            client.rows = rows.get(client.name)

    def _step(self, state: StudyState) -> StudyState:
        if not isinstance(self.analysis, Regression):
            return self._conclude(state, StudySummary(tables=StudyTables()), self.sites.names)
        if state.rounds >= MAX_ITERATIONS:
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        fitting, at = self._checked_fitting(), state.coefficients
        model = at if state.rounds else np.zeros(0)
        try:
            fit = (fitting.by_site if self._is_wary else fitting.pooled)(at, model)
        except DivergedError:
            if not state.rounds:
                raise InputError(_TOO_LARGE) from None
            return replace(state, rounds=state.rounds + 1, coefficients=(at + state.best) / 2)
        state, is_done = self._advance(state, fit, fitting.names(fit))
        if not is_done and state.rounds >= self.plan.rounds:
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        if not (is_done and self._tabulates):
            return replace(state, converged=is_done)
        if not self.sites.max_byzantine:
            diagnosis.check_residuals(fit)
        if fitting.cleared and not self._is_wary:
            fit = fitting.by_site(at, model)
        names = fitting.names(fit)
        results = regression_results(fit, self.sites, names, is_clustered=fitting.is_clustered)
        results.warnings = fitting.warnings + results.warnings
        return self._conclude(state, results, names)

    def _checked_fitting(self) -> Fitting:
        if self._fitting is None:
            problem, dimensions = cast(Regression, self.analysis), self.context.dimensions
            self._fitting = Fitting(self.sites, problem, self.plan, dimensions)
        return self._fitting

    def _may_subtract(self, names: Collection[str]) -> bool:
        return set(names) <= set(self.sites.persistently(self._checked_fitting).cleared)

    def _check_loss(self, names: Collection[str]) -> None:
        """Stops unless the totals with and without these sites may both be read."""
        if names and not (self._fitting and set(names) <= set(self._fitting.cleared)):
            raise QuorumLostError(
                f"The fit cannot go on without {listing(sorted(names))}: the totals before and "
                "after would give those sums away."
            )

    def _advance(
        self, state: StudyState, fit: RegressionFit, names: list[str]
    ) -> tuple[StudyState, bool]:
        is_first = not state.rounds
        # Likelihoods of different sites' rows cannot be compared.
        floor = state.best_likelihood if names == state.sites else -np.inf
        state = replace(state, rounds=state.rounds + 1, sites=names)
        if self.sites.max_byzantine:
            return self._advance_robustly(state, fit)
        if is_first:
            diagnosis.check_rank(fit)
        elif newton.has_overshot(fit, floor):
            return replace(state, coefficients=(state.coefficients + state.best) / 2), False
        step, is_done = newton.exact_step(fit, state.coefficients - state.best)
        if not is_first:
            diagnosis.check_separation(fit, step)
        likelihood = fit.pooled.log_likelihood if _has_point(state, fit) else -np.inf
        return replace(
            _moved(state, fit, step), best_likelihood=likelihood
        ), is_done and not is_first

    def _advance_robustly(self, state: StudyState, fit: RegressionFit) -> tuple[StudyState, bool]:
        step, is_small, distance = newton.robust_step(fit, self.sites.max_byzantine)
        if distance > max(state.best_distance, newton.NEAR):
            # The distance to beat is relaxed by 20% at each refusal. Otherwise liars could stall
            # the fit by once making it seem nearer than it was.
            model, bar = (
                (state.coefficients + state.best) / 2,
                1.2 * max(state.best_distance, newton.NEAR),
            )
            return replace(state, coefficients=model, best_distance=bar), False
        is_first, is_late = state.rounds == 1, state.rounds >= newton.MAX_ROBUST_ROUNDS
        is_done = not is_first and (is_small or (is_late and distance <= newton.NEAR))
        distance = distance if _has_point(state, fit) else np.inf
        return replace(_moved(state, fit, step), best_distance=distance), is_done

    def _conclude(
        self, state: StudyState, results: StudySummary, names: Sequence[str]
    ) -> StudyState:
        sites, problem = self.sites, self.analysis
        unsafe = self._fitting.left_out if self._fitting else ()
        absences = sites.absences(names) | dict.fromkeys(unsafe, "could not hide a few of its rows")
        warnings = [f"The results leave out {name}, which {why}." for name, why in absences.items()]
        results.sites, results.min_count = len(sites.clients(names)), sites.min_count
        try:
            if set(names) != set(sites.names):
                sites.keep(names)
            add_descriptions(results, sites, problem, self.plan)
        except (SitesLostError, SpoiledError) as error:
            if not (self._is_wary and results.rows is not None):
                # To ask again would give the lost sites' figures, by subtraction.
                raise QuorumLostError(str(error)) from error
            warnings.append(f"There is no cohort table, and there are no curves. {error}")
        results.event = None if problem.event is None else problem.schema.classes[problem.event]
        results.tables, results.warnings = results.tables.filled(), warnings + results.warnings
        return replace(state, results=results.written(), converged=True)


def _has_point(state: StudyState, fit: RegressionFit) -> bool:
    """Returns whether this round's sums were taken at actual coefficients.

    A GLM's first sums belong to no coefficients. A Cox model's are taken at 0.
    """
    return state.rounds > 1 or isinstance(fit.problem, Cox)


def _moved(state: StudyState, fit: RegressionFit, step: Vector) -> StudyState:
    if isinstance(fit.problem, Cox):
        step = newton.damped(step, state.coefficients - state.best)
    return replace(state, coefficients=state.coefficients + step, best=state.coefficients)
