"""A study runs as an algorithm does: Newton's method if it has a model, and then its tables."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Vector
from robfed_server.plan import Plan
from robfed_common.studies.settings import RegressionSettings, StudySettings
from robfed_common.data.spelling import listing
from robfed_common.errors import RunError
from robfed_common.studies.operations import COHORT, SURVIVAL, LikelihoodSums, Tabulate
from robfed_common.studies.problems import Cox, Regression, StudyProblem
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.stateful import stored
from robfed_server.studies import diagnosis, newton
from robfed_server.studies.descriptive import cohort_table, survival_tables
from robfed_server.studies.estimates import Fit
from robfed_server.studies.results import regression_results
from robfed_server.studies.sites import Sites
from robfed_server.studies.sums import Sums
from robfed_server.run.tables import for_json

MAX_ITERATIONS = 40


@dataclass(frozen=True, kw_only=True)
class StudyState(State):
    """`best` are the likeliest coefficients yet, on the rows of `sites`, or else the nearest."""

    best: Vector = stored("best")
    best_likelihood: float = stored("best_likelihood", -np.inf)
    best_distance: float = stored("best_distance", np.inf)
    sites: list[str] = stored("sites", factory=list)
    rounds: int = stored("rounds", 0)
    results: dict[str, Any] = stored("results", factory=dict)


@dataclass(frozen=True)
class Study(Algorithm[StudySettings, StudyState]):
    operations = (LikelihoodSums, Tabulate)

    sites: Sites
    plan: Plan

    def start(self, model: Vector, outer: Vector) -> StudyState:
        return StudyState(model=model, outer=outer, best=model)

    def step(self, state: StudyState) -> StudyState:
        with np.errstate(all="ignore"):  # a figure that is undefined is NaN, and then blank
            if not isinstance(self.context.problem, Regression):
                return self._conclude(state, {"tables": {}, "warnings": []}, None)
            fit = self._fit(self.context.problem, state)
            state, is_done = self._advance(state, fit)
            if is_done:
                return self._conclude(state, regression_results(fit, self.sites), state.sites)
        if state.rounds >= min(self.rounds, MAX_ITERATIONS):
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        return state

    def results(self, state: StudyState) -> dict[str, Any]:
        return state.results

    def _fit(self, problem: Regression, state: StudyState) -> Fit:
        replies = self.sites.ask(LikelihoodSums(state.model if state.rounds else state.outer))
        sums = {name: Sums.of(parts) for name, parts in replies.items()}
        default = "sandwich" if self.plan.data.group else "model"
        errors = cast(RegressionSettings, self.settings).errors or default
        return Fit(problem, state.model, sums, errors == "sandwich")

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
            return replace(state, model=(state.model + state.best) / 2), False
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
            # The bar falls each time, or liars could hold the fit by having once seemed nearer.
            model, bar = (state.model + state.best) / 2, 1.2 * max(state.best_distance, newton.NEAR)
            return replace(state, model=model, best_distance=bar), False
        is_first, is_late = state.rounds == 1, state.rounds >= newton.MAX_ROBUST_ROUNDS
        is_done = not is_first and (is_small or (is_late and distance <= newton.NEAR))
        distance = distance if _has_point(state, fit) else np.inf
        return replace(_moved(state, fit, step), best_distance=distance), is_done

    def _conclude(
        self, state: StudyState, results: dict[str, Any], fitted: list[str] | None
    ) -> StudyState:
        problem, tables = cast(StudyProblem, self.context.problem), results["tables"]
        curves = problem.curves
        request = Tabulate(int(np.prod(problem.cohort_shape)), curves.size if curves else 0)
        replies = self.sites.ask(request)
        cells = {name: parts[COHORT] for name, parts in replies.items()}
        tables["cohort"] = cohort_table(problem, cells, str(self.plan.data.label))
        if curves:
            cells = {name: parts[SURVIVAL] for name, parts in replies.items()}
            tables["survival"], tables["log_rank"] = survival_tables(curves, cells)
        warnings = self.sites.left_out(list(replies) if fitted is None else fitted)
        if fitted is not None and (odd := set(fitted) ^ set(replies)):
            warnings.append(
                f"The cohort table and the fit differ in having {listing(sorted(odd))}."
            )
        if any(row["withheld"] for row in tables.get("log_rank", ())):
            warnings.append(
                "The survival curves and their test lack the rows of groups that are too small at "
                "their sites; see `withheld` in log_rank.csv."
            )
        event = getattr(curves or problem, "event", None)
        results |= {
            "event": None if event is None else problem.schema.classes[event],
            "tables": {name: table for name, table in tables.items() if table},
            "warnings": warnings + results["warnings"],
        }
        return replace(state, results=for_json(results), converged=True)


def _has_point(state: StudyState, fit: Fit) -> bool:
    """A GLM's first sums are not those of any coefficients. A Cox model's are those of 0."""
    return state.rounds > 1 or isinstance(fit.problem, Cox)


def _moved(state: StudyState, fit: Fit, step: Vector) -> StudyState:
    if isinstance(fit.problem, Cox):
        step = newton.damped(step, state.model - state.best)
    return replace(state, model=state.model + step, best=state.model)
