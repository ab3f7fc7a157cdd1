"""Checks the derivatives that a problem states against differences of its own losses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from robfed_common.arrays import Vector, norm
from robfed_common.data.outcomes.base import Labels
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.training.problems.base import Evaluation, Problem, Setup, outer_gradient

ROWS = 12
DIRECTIONS = 6
STEP = 1e-6

# Rounding spoils a difference by about 1e-10 of the function's size, so slopes that are below this
# share of it are compared as if they were that large.
_FLOOR = 1e-4

_Function = Callable[[Vector], ArrayLike]


def check_gradients(
    factory: Callable[[Setup], Problem],
    *,
    features: int = 5,
    classes: int = 3,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> dict[str, float]:
    """Tries the problem on random rows, in float64, at a random point near its initial one.

    With `classes=1` the labels are numbers.

    Returns each derivative's relative error. Raises `InputError`, which names the wrong ones, if
    any is over `tolerance`, or if the point disproves the problem's `convexity`.
    """
    random = np.random.default_rng(seed)
    problem = factory(Setup(features, classes, np.dtype(np.float64), seed))
    inputs = random.normal(size=(ROWS, features))
    labels: Labels = (
        random.normal(size=ROWS) if classes == 1 else random.permutation(ROWS) % classes
    )
    rows = Rows(inputs, labels)
    trial = _Trial(problem, rows, random)
    outer = trial.near(problem.initial_outer(ROWS), "initial_outer")
    model = trial.near(problem.initial_model(), "initial_model")

    errors = dict(trial.errors(outer, model))
    if wrong := [f"{name} ({e:.1e})" for name, e in errors.items() if not e <= tolerance]:
        raise InputError(
            f"These differ from finite differences by a relative error over {tolerance:g}: "
            f"{', '.join(wrong)}. Correct the first one first; the others may follow from it."
        )
    trial.check_convexity(outer, model)
    probabilities = problem.predict_at(outer, model, rows.features)
    if probabilities is not None:
        _check_shape("predict", probabilities, (ROWS, classes))
    return errors


@dataclass(frozen=True)
class _Trial:
    problem: Problem
    rows: Rows
    random: np.random.Generator

    def near(self, start: ArrayLike, name: str) -> Vector:
        """Returns a random point near `start`.

        At the initial point itself, many terms vanish and would hide a slip.
        """
        _check_shape(name, start, (np.size(start),))
        return self.random.normal(np.asarray(start, float), 0.3, np.size(start))

    def errors(self, outer: Vector, model: Vector) -> Iterator[tuple[str, float]]:
        """Yields the name and the relative error of each derivative."""
        problem, rows = self.problem, self.rows
        yield from self._level("lower", "hessian", outer, model)
        if not problem.is_bilevel:
            return
        yield from self._level("upper", "upper_hessian", outer, model)
        yield (
            "mixed_product",
            self._error(
                partial(problem.mixed_product, outer, model, train=rows),
                lambda y: outer_gradient(problem.lower(outer, y, rows), outer),
                model,
            ),
        )

    def check_convexity(self, outer: Vector, model: Vector) -> None:
        """Raises `InputError` if this point disproves the problem's claimed `convexity`.

        The audit would take a false claim for lies, and exclude honest clients.
        """
        claim = self.problem.convexity
        if claim is None:
            return
        floors = {"lower": claim} | ({"upper": 0.0} if self.problem.is_bilevel else {})
        for level, floor in floors.items():
            here = self._evaluate(level, outer, model).model_gradient
            for step in self._directions(model):
                change = self._evaluate(level, outer, model + step).model_gradient - here
                if (curvature := float(change @ step)) < floor - 1e-9:
                    raise InputError(
                        f"convexity = {claim:g} is false: {level} curves by {curvature:.3g} in "
                        "one direction. Lower it, or set it to None."
                    )
        if "upper" in floors and outer_gradient(self._evaluate("upper", outer, model), outer).any():
            raise InputError("convexity needs an upper that is free of x. Set it to None.")

    def _level(
        self, level: str, hessian: str, outer: Vector, model: Vector
    ) -> Iterator[tuple[str, float]]:
        at = partial(self._evaluate, level)
        here = at(outer, model)
        if at(outer, model).loss != here.loss:
            raise InputError(
                f"{level} gave two losses at one point. It must draw nothing at random."
            )
        in_model, in_outer = here.model_gradient, outer_gradient(here, outer)
        yield (
            f"{level}.model_gradient",
            self._error(in_model.dot, lambda y: at(outer, y).loss, model),
        )
        if self.problem.is_bilevel:
            error = self._error(in_outer.dot, lambda x: at(x, model).loss, outer)
            yield f"{level}.outer_gradient", error
        product = getattr(self.problem, hessian)(outer, model, self.rows)
        yield hessian, self._error(product, lambda y: at(outer, y).model_gradient, model)

    def _evaluate(self, level: str, outer: Vector, model: Vector) -> Evaluation:
        # The loop's own arrays are passed to a problem, so it must leave them as they are.
        given = outer.copy(), model.copy()
        value: Evaluation = getattr(self.problem, level)(*given, self.rows)
        if not hasattr(value, "model_gradient"):
            raise InputError(f"{level} must return robfed.Value(loss, model_gradient, ...).")
        _check_shape(f"{level}.loss", value.loss, ())
        _check_shape(f"{level}.model_gradient", value.model_gradient, model.shape)
        _check_shape(f"{level}.outer_gradient", outer_gradient(value, outer), outer.shape)
        if not all(map(np.array_equal, given, (outer, model))):
            raise InputError(f"{level} changes its arguments in place. Work on a copy.")
        return value

    def _error(self, stated: _Function, function: _Function, point: Vector) -> float:
        """Returns the relative error of a stated derivative against central differences.

        `stated` takes a direction, and should give the slope of `function` along it.
        """
        directions = self._directions(point)
        claimed = np.ravel([np.asarray(stated(direction)) for direction in directions])
        measured = np.ravel(
            [
                np.subtract(function(point + STEP * d), function(point - STEP * d))
                for d in directions
            ]
        ) / (2 * STEP)
        if claimed.shape != measured.shape:
            return np.inf
        size = max(norm(claimed), norm(measured), _FLOOR * norm(np.ravel(function(point))))
        return norm(claimed - measured) / (size or 1)

    def _directions(self, point: Vector) -> list[Vector]:
        drawn = self.random.normal(size=(DIRECTIONS, len(point)))
        return [direction / (norm(direction) or 1) for direction in drawn]


def _check_shape(name: str, value: ArrayLike, shape: tuple[int, ...]) -> None:
    if np.shape(value) != shape:
        raise InputError(f"{name} has shape {np.shape(value)}; it must be {shape}.")
