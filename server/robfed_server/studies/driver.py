"""Drives a study: Newton's method if it has a model, and then its tables."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.spelling import listing
from robfed_common.errors import RunError
from robfed_common.studies.analysis import Analysis, Cox, Regression
from robfed_common.studies.operations import COHORT, SURVIVAL, LikelihoodSums, Tabulate
from robfed_common.studies.settings import RegressionSettings
from robfed_common.tasks.context import RunContext
from robfed_server.run.driver import Driver
from robfed_server.run.resources import Resources
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables
from robfed_server.setup.negotiation import Agreement, negotiate
from robfed_server.stateful import Progress
from robfed_server.studies import diagnosis, newton
from robfed_server.studies.common_levels import with_common_levels
from robfed_server.studies.descriptive import cohort_table, survival_tables
from robfed_server.studies.estimates import Fit
from robfed_server.studies.results import regression_results
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import StudySummary, StudyTables
from robfed_server.studies.sums import Sums

MAX_ITERATIONS = 40


@dataclass(frozen=True, kw_only=True)
class StudyState(Progress):
    """The state of a fit.

    `best` are the coefficients to step back to: those of the highest likelihood so far or, against
    liars, those nearest to the sites' own estimates. `sites` answered the last round.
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

    def __init__(self, run: Resources, context: RunContext) -> None:
        super().__init__(run, context)
        self.plan, self.analysis = run.plan, cast(Analysis, context.predictor)
        self.sites = Sites(run.collector, run.registry, context.dimensions)
        self.method = run.plan.task.kind
        self.defense = "robust intervals" if run.registry.max_byzantine else "no trimming"

    @classmethod
    def negotiate(cls, run: Resources) -> Agreement:
        profiles, tables = run.collector.profiles(), run.plan.data
        if max_byzantine := run.registry.remaining_byzantine:
            tables = with_common_levels(tables, profiles.values(), max_byzantine)
        return negotiate(run, profiles, tables)

    def start(self) -> StudyState:
        zero = np.zeros(self.analysis.size)
        return StudyState(coefficients=zero, best=zero)

    def model(self, state: StudyState) -> Arrays:
        return {"parameters": state.coefficients}

    def step(self, state: StudyState) -> StudyState:
        with np.errstate(all="ignore"):  # a figure that is undefined is NaN, and then blank
            if not isinstance(self.analysis, Regression):
                return self._conclude(state, StudySummary(tables=StudyTables()), None)
            fit = self._fit(self.analysis, state)
            state, is_done = self._advance(state, fit)
            if is_done:
                return self._conclude(state, regression_results(fit, self.sites), state.sites)
        if state.rounds >= min(self.plan.rounds, MAX_ITERATIONS):
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        return state

    def closing_warnings(self, state: StudyState) -> list[str]:
        return list(state.results.get("warnings", ()))

    def report(self, state: StudyState, summary: Summary) -> None:
        if state.results:
            summary.study = StudySummary.model_validate(state.results)
            write_tables(self.run.folder.path, summary.study.tables.written())

    def _fit(self, problem: Regression, state: StudyState) -> Fit:
        replies = self.sites.ask(
            LikelihoodSums(state.coefficients if state.rounds else np.zeros(0))
        )
        sums = {name: Sums.of(parts) for name, parts in replies.items()}
        default = "sandwich" if self.plan.data.group else "model"
        errors = cast(RegressionSettings, self.plan.task).errors or default
        return Fit(problem, state.coefficients, sums, errors == "sandwich")

    def _advance(self, state: StudyState, fit: Fit) -> tuple[StudyState, bool]:
        is_first, names = not state.rounds, list(fit.sites)
        # Likelihoods of different sites' rows cannot be compared.
        floor = state.best_likelihood if names == state.sites else -np.inf
        state = replace(state, rounds=state.rounds + 1, sites=names)
        if self.sites.max_byzantine:
            return self._advance_robustly(state, fit)
        if is_first:
            diagnosis.check_rank(fit)
        elif newton.has_overshot(fit, floor):
            return replace(state, coefficients=(state.coefficients + state.best) / 2), False
        step, is_done = newton.exact_step(fit)
        if not is_first:
            diagnosis.check_separation(fit, step)
        likelihood = fit.pooled.log_likelihood if _has_point(state, fit) else -np.inf
        return replace(
            _moved(state, fit, step), best_likelihood=likelihood
        ), is_done and not is_first

    def _advance_robustly(self, state: StudyState, fit: Fit) -> tuple[StudyState, bool]:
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
        self, state: StudyState, results: StudySummary, fitted: list[str] | None
    ) -> StudyState:
        problem, tables = self.analysis, results.tables
        curves = problem.curves
        request = Tabulate(int(np.prod(problem.cohort_shape)), curves.size if curves else 0)
        replies = self.sites.ask(request)
        cells = {name: parts[COHORT] for name, parts in replies.items()}
        tables.cohort = cohort_table(problem, cells, str(self.plan.data.label))
        if curves:
            cells = {name: parts[SURVIVAL] for name, parts in replies.items()}
            tables.survival, tables.log_rank = survival_tables(curves, cells)
        warnings = self.sites.left_out(list(replies) if fitted is None else fitted)
        if fitted is not None and (odd := set(fitted) ^ set(replies)):
            warnings.append(
                f"The cohort table and the fit differ in having {listing(sorted(odd))}."
            )
        if any(row.withheld for row in tables.log_rank):
            warnings.append(
                "The survival curves and their test lack the rows of groups that are too small at "
                "their sites; see `withheld` in log_rank.csv."
            )
        event = getattr(curves or problem, "event", None)
        results.event = None if event is None else problem.schema.classes[event]
        results.tables, results.warnings = tables.filled(), warnings + results.warnings
        return replace(state, results=results.written(), converged=True)


def _has_point(state: StudyState, fit: Fit) -> bool:
    """Returns whether this round's sums were taken at actual coefficients.

    A GLM's first sums belong to no coefficients. A Cox model's are taken at 0.
    """
    return state.rounds > 1 or isinstance(fit.problem, Cox)


def _moved(state: StudyState, fit: Fit, step: Vector) -> StudyState:
    if isinstance(fit.problem, Cox):
        step = newton.damped(step, state.coefficients - state.best)
    return replace(state, coefficients=state.coefficients + step, best=state.coefficients)
