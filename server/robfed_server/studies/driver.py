"""Drives a study: Newton's method if it has a model, and then its other fits and its tables."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.spelling import listing, quote
from robfed_common.errors import InputError, RunError
from robfed_common.studies.analysis import Analysis
from robfed_common.studies.likelihood import MIN_CLUSTERS
from robfed_common.studies.regression import Cox, Regression
from robfed_common.studies.settings import SurvivalSettings
from robfed_common.tasks.context import RunContext
from robfed_server.run.driver import Driver
from robfed_server.run.resources import Resources
from robfed_server.run.scoring import Pending
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables
from robfed_server.setup.negotiation import Agreement
from robfed_server.studies.curves import PooledCurves, survival_tables
from robfed_server.studies.descriptions import add_cohort, site_sizes
from robfed_server.studies.diagnosis import check_residuals
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.fitting import Fitting
from robfed_server.studies.hazards import add_baseline, baseline_hazards, hazards_tests
from robfed_server.studies.heterogeneity import add_heterogeneity
from robfed_server.studies.inference import Inference, Robust, Rubin, Wald
from robfed_server.studies.negotiation import negotiate_study
from robfed_server.studies.results import imputation_warnings, regression_results, robust_warnings
from robfed_server.studies.sites import Sites, SitesLostError, SpoiledError
from robfed_server.studies.solver import FitState, Solver
from robfed_server.studies.summary import StudySummary, StudyTables
from robfed_server.transport.base import QuorumLostError

_UNSAFE = "could not hide a few of its rows"
_UNSCORED = 'A Cox model is scored on the held-out rows only with output.validation = "sites".'


@dataclass(frozen=True, kw_only=True)
class StudyState(FitState):
    """The state of the study's own fit.

    Once it has finished, `results` is its summary as plain data, and `baseline` is a Cox model's.
    """

    results: dict[str, Any] = field(default_factory=dict)
    baseline: float = 0.0


class StudyDriver(Driver[StudyState]):
    """Fits the model, if the study has one, and then collects its tables.

    One that fits it again for a `parent`, without some site, collects none.
    """

    def __init__(self, run: Resources, context: RunContext, parent: Self | None = None) -> None:
        super().__init__(run, context)
        self.plan, self.analysis = run.plan, cast(Analysis, context.predictor)
        self.method, self._parent = run.plan.task.kind, parent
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

    @cached_property
    def curves(self) -> PooledCurves:
        # The event times of fewer sites would tie the others to the site that is left out.
        return self._parent.curves if self._parent else PooledCurves(self.sites, self.analysis)

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        return negotiate_study(run)

    def start(self) -> StudyState:
        return StudyState.first(self.analysis.size)

    def model(self, state: StudyState) -> Arrays:
        baseline = {"baseline": np.array([state.baseline])} if state.baseline else {}
        return {"parameters": state.coefficients, **baseline}

    def score(self, model: Arrays) -> Pending | None:
        """Scores any test rows, unless they are censored. Only validation allows for that."""
        return None if isinstance(self.analysis, Cox) else super().score(model)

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
        if site not in self.sites.persistently(self._checked_fitting).cleared:
            raise RunError(
                "its own sums are withheld, as they or another site's hold a small count, and the "
                "totals with and without it would give them back"
            )
        return type(self)(others, self.context, self)

    def closing_warnings(self, state: StudyState) -> list[str]:
        is_idle = self.run.kit.settings.ask_clients and not self.plan.output.validation
        idle = [_UNSCORED] * (is_idle and isinstance(self.analysis, Cox))
        return [*state.results.get("warnings", ()), *idle]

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
        fitting = self._checked_fitting()
        state, fit = self._solver(fitting).advance(state)
        if fit is None:
            return state
        with self._all_sites():
            if not self.sites.max_byzantine:
                check_residuals(fit)
            is_plain = not (self.analysis.task.penalty or self.analysis.imputations > 1)
            if is_plain and fitting.cleared and not (self._is_wary or self._parent):
                fit = fitting.by_site(fit.coefficients, fit.coefficients)
            if isinstance(main := self._inference(fitting, fit), Rubin):
                state = replace(state, coefficients=main.coefficients)
            if self._parent:
                return replace(state, baseline=self._baseline(state), converged=True)
            warnings = [*fitting.warnings, *robust_warnings(main)]
            warnings += imputation_warnings(main.problem)
            others = [self._variant(at, warnings) for at in range(1, len(self.analysis.variants))]
        names = fitting.names(fit)
        results = regression_results(fit, [main, *others], names, are_groups=self.sites.are_groups)
        results.warnings = warnings
        return self._conclude(state, results, names, fit)

    def _solver(self, fitting: Fitting) -> Solver:
        return Solver(fitting, self.plan.rounds, self._is_wary)

    def _inference(self, fitting: Fitting, fit: RegressionFit) -> Inference:
        """Returns what a finished fit says, once it has been repeated on any other imputations."""
        if liars := self.sites.max_byzantine:
            return Robust(fit, liars)
        has_clusters = not fitting.is_clustered or fit.pooled.persons >= MIN_CLUSTERS
        has_sandwich = has_clusters and not fit.problem.task.penalty
        others = map(fitting.imputed, range(1, fit.problem.imputations))
        fits = [fit, *(self._solver(each).solve(fit.optimum) for each in others)]
        return Rubin([Wald(each, False) for each in fits]) if fits[1:] else Wald(fit, has_sandwich)

    def _variant(self, model: int, warnings: list[str]) -> Inference:
        """Fits one of the model's variants. `warnings` gains what that has to add."""
        subgroup = cast(Regression, self.analysis).variants[model].subgroup
        where = f"For {quote(subgroup.name)} in task.subgroups" if subgroup else "Unadjusted"
        try:
            fitting = Fitting(self.sites, self.context, self.plan, model)
            fitting.absorb_subgroup()
            inference = self._inference(fitting, self._solver(fitting).solve())
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        own = list(robust_warnings(inference))
        if fitting.left_out:
            own.append(f"The fit leaves out {listing(fitting.left_out)}, which {_UNSAFE}.")
        warnings += [f"{where}: {each}" for each in own if each not in warnings]
        return inference

    def _baseline(self, state: StudyState) -> float:
        if not isinstance(cox := self.analysis, Cox):
            return 0.0
        hazards = baseline_hazards(self.sites, cox, self.curves, state.coefficients, [cox.horizon])
        return float(np.nan_to_num(hazards[0]))

    def _checked_fitting(self) -> Fitting:
        if self._fitting is None:
            self._fitting = fitting = Fitting(self.sites, self.context, self.plan)
            if fitting.left_out:
                self.sites.keep(fitting.cleared)
        return self._fitting

    def _check_loss(self, names: Collection[str]) -> None:
        """Stops unless the totals with and without these sites may both be read."""
        if names and not (self._fitting and set(names) <= set(self._fitting.cleared)):
            raise QuorumLostError(
                f"The fit cannot go on without {listing(sorted(names))}: the totals before and "
                "after would give those sums away."
            )

    @contextmanager
    def _all_sites(self) -> Iterator[None]:
        """Ends the run if an honest site drops out. To ask again would give its figures away."""
        try:
            yield
        except (SitesLostError, SpoiledError) as error:
            if self._is_wary:
                raise
            raise QuorumLostError(str(error)) from error

    def _conclude(
        self,
        state: StudyState,
        results: StudySummary,
        names: Sequence[str],
        fit: RegressionFit | None = None,
    ) -> StudyState:
        sites, problem = self.sites, self.analysis
        unsafe = self._fitting.left_out if self._fitting else ()
        absences = sites.absences(names) | dict.fromkeys(unsafe, _UNSAFE)
        warnings = [f"The results leave out {name}, which {why}." for name, why in absences.items()]
        results.sites, results.min_count = len(sites.clients(names)), sites.min_count
        try:
            if set(names) != set(sites.names):
                sites.keep(names)
            state = self._describe(state, results, fit)
        except (SitesLostError, SpoiledError) as error:
            if not (self._is_wary and fit):
                raise QuorumLostError(str(error)) from error
            warnings.append(f"There is no cohort table, or no curves or sites' own fits. {error}")
        results.event = None if problem.event is None else problem.schema.classes[problem.event]
        results.tables, results.warnings = results.tables.filled(), warnings + results.warnings
        return replace(state, results=results.written(), converged=True)

    def _describe(
        self, state: StudyState, results: StudySummary, fit: RegressionFit | None
    ) -> StudyState:
        """Adds the tables that no defence covers, and returns the state with any baseline."""
        sites, problem, tables = self.sites, self.analysis, results.tables
        add_cohort(results, sites, problem, self.plan)
        if problem.curves:
            has_times = bool(cast(SurvivalSettings, self.plan.task).times)
            found = survival_tables(sites, self.curves, keeps_unreached=has_times)
            tables.survival, tables.log_rank = found
        if fit and fit.problem.imputations == 1:
            add_heterogeneity(results, sites, fit)
            if isinstance(problem, Cox) and not sites.max_byzantine:
                tables.proportional_hazards = list(hazards_tests(sites, fit))
        if not isinstance(problem, Cox):
            return state
        baseline = add_baseline(results, sites, problem, self.curves, state.coefficients)
        return replace(state, baseline=baseline)
