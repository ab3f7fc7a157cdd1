"""The honest clients' objectives, worked out centrally and exactly."""

from collections.abc import Callable, Sequence

import numpy as np

from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.data.outcomes.base import Metrics
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems.base import Evaluation, outer_gradient

MAX_ITERATIONS = 2000


def minimise(
    objective: Callable[[Vector], tuple[float, Vector]],
    start: Vector,
    tolerance: float,
    iterations: int = MAX_ITERATIONS,
) -> Vector:
    """Minimises the objective by L-BFGS, until the gradient is no longer than `tolerance`."""
    from scipy.optimize import minimize

    length = np.inf

    def evaluate(point: Vector) -> tuple[float, Vector]:
        nonlocal length
        loss, gradient = objective(point.astype(start.dtype))
        length = norm(gradient)
        return loss, gradient.astype(np.float64)

    def stop_when_flat(_: Vector) -> None:
        if length <= tolerance:
            raise StopIteration

    options = {"maxiter": iterations, "ftol": 0, "gtol": 0}
    found = minimize(
        evaluate, start, jac=True, method="L-BFGS-B", callback=stop_when_flat, options=options
    )
    return np.asarray(found.x, start.dtype)


class Measures:
    """Rob-FedBOB's two measures, in float64.

    `violation` is g(x, y) − min g(x, ·), and `grad_norm_sq` is ‖∇h‖² for the penalty h. With no
    upper level, h is g. Where g is not convex, the minimum is the local one that L-BFGS finds. A
    measure that rests on the minimum is None when the solver cannot reach `tolerance`.
    """

    def __init__(
        self,
        sites: Sequence[LocalProblem],
        weights: Vector,
        penalty: float,
        tolerance: float,
        kept: Arrays,
    ) -> None:
        """Sets up the measures over the honest sites.

        `kept` carries the last minimiser from call to call, and through a checkpoint.
        """
        self._sites, self._weights = sites, weights / weights.sum()
        self._problem, self._penalty, self._tolerance = sites[0].problem, penalty, tolerance
        self._kept = kept

    def __call__(self, model: Vector, outers: Sequence[Vector]) -> Metrics:
        """Returns both measures at `model`. `outers` holds the x that each site sees."""
        model, outers = model.astype(np.float64), [x.astype(np.float64) for x in outers]

        def lower(point: Vector) -> list[Evaluation]:
            pairs = zip(self._sites, outers, strict=True)
            return [self._problem.lower(x, point, site.train) for site, x in pairs]

        with np.errstate(all="ignore"):
            at_model = lower(model)
            loss, gradient = self._mean(at_model)
            # x moves slowly, so the last minimiser is usually the better start.
            start: Vector = model
            if "best" in self._kept and self._mean(lower(self._kept["best"]))[0] < loss:
                start = self._kept["best"]
            self._kept["best"] = minimise(lambda y: self._mean(lower(y)), start, self._tolerance)
            at_best = lower(self._kept["best"])
            least, residual = self._mean(at_best)
            unsolved = 0.0 if norm(residual) <= self._tolerance else np.nan
            squared = norm(gradient) ** 2
            if self._problem.is_bilevel:
                squared = self._penalty_gradient_squared(model, outers, at_model, at_best)
                squared += unsolved
        measures = {"grad_norm_sq": squared, "violation": loss - least + unsolved}
        return {name: value if np.isfinite(value) else None for name, value in measures.items()}

    def _penalty_gradient_squared(
        self,
        model: Vector,
        outers: Sequence[Vector],
        at_model: list[Evaluation],
        at_best: list[Evaluation],
    ) -> float:
        upper = [
            self._problem.upper(x, model, site.validation or site.train)
            for site, x in zip(self._sites, outers, strict=True)
        ]
        in_model = self._mean(upper)[1] + self._penalty * self._mean(at_model)[1]
        in_outer = []
        for weight, x, *values in zip(self._weights, outers, upper, at_model, at_best, strict=True):
            direct, here, best = (outer_gradient(value, x) for value in values)
            in_outer.append(weight * (direct + self._penalty * (here - best)))
        whole = (
            np.concatenate(in_outer) if self._problem.private_outer else np.sum(in_outer, axis=0)
        )
        return norm(in_model) ** 2 + norm(whole) ** 2

    def _mean(self, values: list[Evaluation]) -> tuple[float, Vector]:
        pairs = list(zip(self._weights, values, strict=True))
        gradient = sum(weight * value.model_gradient for weight, value in pairs)
        return float(sum(weight * value.loss for weight, value in pairs)), np.asarray(gradient)
