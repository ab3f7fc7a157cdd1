"""Takes one regression to its estimate, a step at a time."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.errors import DivergedError, InputError, RunError
from robfed_common.studies.regression import Cox
from robfed_common.studies.settings import MAX_ITERATIONS
from robfed_server.stateful import Progress
from robfed_server.studies import diagnosis, newton
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.firth import penalised_fit
from robfed_server.studies.fitting import Fitting

# After a step of this length, in scaled terms, another usually follows.
ROUGH = 1e-5

_TOO_LARGE = "The model's first sums are not finite. Look for extreme values, or rescale a column."


@dataclass(frozen=True, kw_only=True)
class FitState(Progress):
    """The state of a fit.

    `best` are the coefficients to step back to: those of the highest likelihood so far or, against
    liars, those nearest to the sites' own estimates. `sites` are those in the last round's sums.
    """

    coefficients: Vector
    best: Vector
    best_likelihood: float = -np.inf
    best_distance: float = np.inf
    sites: list[str] = field(default_factory=list)
    rounds: int = 0

    @classmethod
    def first(cls, terms: int) -> Self:
        return cls(coefficients=np.zeros(terms), best=np.zeros(terms))


StateT = TypeVar("StateT", bound=FitState)


@dataclass(frozen=True)
class Solver:
    """Runs Newton's method. If it `is_wary`, it reads each site's own sums, to withstand liars."""

    fitting: Fitting
    max_rounds: int
    is_wary: bool

    def solve(self, start: Vector | None = None) -> RegressionFit:
        """Returns the finished fit. `start` is the estimate of the same model on like rows."""
        state, fit = FitState.first(self.fitting.problem.size), None
        if start is not None:
            state = replace(state, coefficients=start, best=start, rounds=1)
        while fit is None:
            state, fit = self.advance(state)
        return fit

    def advance(self, state: StateT) -> tuple[StateT, RegressionFit | None]:
        """Takes one step, and returns the fit too if that was the last."""
        fitting, at = self.fitting, state.coefficients
        if state.rounds >= min(self.max_rounds, MAX_ITERATIONS):
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        if fitting.problem.task.penalty:
            fit = penalised_fit(fitting, at if state.rounds else None)
            return replace(state, coefficients=fit.coefficients, sites=fitting.names(fit)), fit
        # The sandwich is half of a site's work, and only the last step needs it.
        is_far = not state.rounds or bool(np.abs(at - state.best).max() > ROUGH)
        is_rough = is_far and not self.is_wary
        try:
            model = at if state.rounds else np.zeros(0)
            ask = fitting.by_site if self.is_wary else partial(fitting.pooled, is_rough=is_rough)
            fit = ask(at, model)
        except DivergedError:
            if not state.rounds:
                raise InputError(_TOO_LARGE) from None
            return replace(state, rounds=state.rounds + 1, coefficients=(at + state.best) / 2), None
        names = fitting.names(fit)
        # Likelihoods of different sites' rows cannot be compared.
        floor = state.best_likelihood if names == state.sites else -np.inf
        state = replace(state, rounds=state.rounds + 1, sites=names)
        liars = fitting.sites.max_byzantine
        state, is_done = _robustly(state, fit, liars) if liars else _exactly(state, fit, floor)
        if is_done and is_rough:
            fit = fitting.pooled(at, model)
        if not is_done and state.rounds >= self.max_rounds:
            raise RunError(f"The fit has not converged in {state.rounds} rounds.")
        return state, fit if is_done else None


def _exactly(state: StateT, fit: RegressionFit, floor: float) -> tuple[StateT, bool]:
    if is_first := state.rounds == 1:
        diagnosis.check_rank(fit)
    elif newton.has_overshot(fit, floor):
        return replace(state, coefficients=(state.coefficients + state.best) / 2), False
    step, is_done = newton.exact_step(fit, state.coefficients - state.best)
    if not is_first:
        diagnosis.check_separation(fit, step)
    likelihood = fit.pooled.log_likelihood if _has_point(state, fit) else -np.inf
    return replace(_moved(state, fit, step), best_likelihood=likelihood), is_done and not is_first


def _robustly(state: StateT, fit: RegressionFit, max_byzantine: int) -> tuple[StateT, bool]:
    step, is_small, distance = newton.robust_step(fit, max_byzantine)
    if distance > (bar := max(state.best_distance, newton.NEAR)):
        # The distance to beat is relaxed by 20% at each refusal. Otherwise liars could stall
        # the fit by once making it seem nearer than it was.
        halfway = (state.coefficients + state.best) / 2
        return replace(state, coefficients=halfway, best_distance=1.2 * bar), False
    is_first, is_late = state.rounds == 1, state.rounds >= newton.MAX_ROBUST_ROUNDS
    is_done = not is_first and (is_small or (is_late and distance <= newton.NEAR))
    distance = distance if _has_point(state, fit) else np.inf
    return replace(_moved(state, fit, step), best_distance=distance), is_done


def _has_point(state: FitState, fit: RegressionFit) -> bool:
    """Returns whether this round's sums were taken at actual coefficients.

    A GLM's first sums belong to no coefficients. A Cox model's are taken at 0.
    """
    return state.rounds > 1 or isinstance(fit.problem, Cox)


def _moved(state: StateT, fit: RegressionFit, step: Vector) -> StateT:
    if isinstance(fit.problem, Cox):
        step = newton.damped(step, state.coefficients - state.best)
    return replace(state, coefficients=state.coefficients + step, best=state.coefficients)
