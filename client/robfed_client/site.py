"""Honest answers to the coordinator's requests.

A site is a pure function from a request and its private state to vectors and the next state. So a
request can be repeated, and a run can be wound back.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from robfed_client.noise import refit_weights
from robfed_client.shard import Shard
from robfed_common import messages
from robfed_common.adam import adam
from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError, ProtocolError
from robfed_common.metrics import tally, tally_size
from robfed_common.problems.base import Evaluation, outer_gradient
from robfed_common.problems.solvers import Product, conjugate_gradients, largest_eigenvalue
from robfed_common.problems.tasks import CleanLabels
from robfed_common.randomness import generator
from robfed_common.terms import Terms

POWER_ITERATIONS = PROBES = 8

Outcome: TypeAlias = tuple[list[Vector], Arrays]


@dataclass(frozen=True)
class Site:
    terms: Terms
    train: Rows
    validation: Rows | None
    held_out: Rows | None

    @classmethod
    def of(cls, shard: Shard, terms: Terms, slots: Indices | None = None) -> Self:
        train = replace(terms.schema.encode(shard.train, terms.dimensions.dtype), slots=slots)
        site = cls(terms, train, terms.encode(shard.validation), terms.encode(shard.held_out))
        if terms.problem.is_bilevel and site.validation is None:
            raise InputError(
                f"A bilevel task needs validation rows, and {shard.train.origin} came with none. "
                "Set data.validation, or give the site a `validation` file."
            )
        return site

    def initial_state(self) -> Arrays:
        problem = self.terms.problem
        if not problem.private_outer:
            return {}
        return {"outer": self._typed(problem.initial_outer(len(self.train)))}

    def answer(self, request: messages.Request, state: Arrays) -> Outcome:
        """Returns `state` itself when the request leaves it unchanged."""
        with np.errstate(all="ignore"):  # the caller reports overflow to the coordinator
            vectors, state = self._compute(request, state)
            vectors = [self._typed(vector) for vector in vectors]
        sizes = request.reply_sizes(self.terms.dimensions)
        for (part, size), vector in zip(sizes.items(), vectors, strict=True):
            if vector.shape != (size,):
                raise InputError(
                    f"The problem's {part} has shape {vector.shape}, not ({size},). "
                    "Every gradient must be flat; robfed.check_gradients finds the one that is not."
                )
        return vectors, state

    def _compute(self, request: messages.Request, state: Arrays) -> Outcome:
        problem, train = self.terms.problem, self.train
        outer = state.get("outer", getattr(request, "outer", np.zeros(0)))
        match request:
            case messages.LowerGradient(model):
                return [problem.lower(outer, model, train).model_gradient], state
            case messages.UpperGradient(model):
                return [self._upper(outer, model).model_gradient], state
            case messages.PenaltyGradient():
                return self._penalty_gradients(request, outer, state)
            case messages.RefitGradients(model):
                return self._refit(outer, model)
            case messages.HessianProduct(model, direction=direction):
                return [problem.hessian(outer, model, train)(direction)], state
            case messages.ImplicitGradient(model, direction=direction, outer_step_size=step_size):
                direct = outer_gradient(self._upper(outer, model), outer)
                gradient = direct - problem.mixed_product(outer, model, direction, train)
                return self._descend([], gradient, step_size, state)
            case messages.NewtonDirection():
                return [self._newton_direction(request, outer)], state
            case messages.LineSlopes(model, direction, steps):
                points = (model - step * direction for step in (0, *steps))
                slopes = [
                    -problem.lower(outer, y, train).model_gradient @ direction for y in points
                ]
                return [np.array(slopes[1:]) - slopes[0]], state
            case messages.Sensitivity(model, penalty=penalty):
                images = map(self._hessian(outer, model, penalty), self._probes(PROBES))
                return [np.sqrt(sum(image**2 for image in images) / PROBES)], state
            case messages.Smoothness(model, penalty=penalty, scales=scales):
                hessian, (start,) = self._hessian(outer, model, penalty), self._probes(1)
                top = largest_eigenvalue(
                    lambda v: scales * hessian(scales * v), start, POWER_ITERATIONS
                )
                return [np.array([top])], state
            case messages.Evaluate(model):
                return [self._tally(model)], state
            case messages.Finish():
                return [], state
        raise ProtocolError(f"a {type(request).__name__} request out of turn")

    @property
    def _validation(self) -> Rows:
        if self.validation is None or not self.terms.problem.is_bilevel:
            raise ProtocolError("a bilevel request in a single-level task")
        return self.validation

    def _upper(self, outer: Vector, model: Vector) -> Evaluation:
        return self.terms.problem.upper(outer, model, self._validation)

    def _hessian(self, outer: Vector, model: Vector, penalty: float) -> Product:
        lower = self.terms.problem.hessian(outer, model, self.train)
        if penalty == 0:
            return lower
        upper = self.terms.problem.upper_hessian(outer, model, self._validation)
        return lambda direction: upper(direction) + penalty * lower(direction)

    def _probes(self, count: int) -> Iterator[Vector]:
        random, size = generator(0, "probes"), self.terms.dimensions.model
        return (
            self._typed(2 * random.integers(2, size=size, dtype=np.int8) - 1) for _ in range(count)
        )

    def _refit(self, outer: Vector, model: Vector) -> Outcome:
        problem = self.terms.problem
        if not (isinstance(problem, CleanLabels) and problem.private_outer):
            raise ProtocolError("a request to refit row weights that this task does not keep")
        lower = problem.lower(outer, model, self.train)
        moved = refit_weights(outer, lower.fit.probabilities, self.train.labels)
        vectors = [lower.model_gradient, self._upper(outer, model).model_gradient]
        return vectors, {"outer": self._typed(moved)}

    def _penalty_gradients(
        self, request: messages.PenaltyGradient, outer: Vector, state: Arrays
    ) -> Outcome:
        upper = self._upper(outer, request.model)
        at_model = self.terms.problem.lower(outer, request.model, self.train)
        at_proxy = self.terms.problem.lower(outer, request.proxy, self.train)
        if (slope := at_model.outer_gradient) is None:
            raise InputError(
                "The problem's `lower` gives no outer_gradient, so x cannot be learned."
            )
        gap = slope - outer_gradient(at_proxy, outer)
        in_outer = outer_gradient(upper, outer) + request.penalty * gap
        if not isinstance(request, messages.JointGradients):
            in_model = upper.model_gradient + request.penalty * at_model.model_gradient
            return self._descend([in_model], in_outer, request.outer_step_size, state)
        vectors = [at_proxy.model_gradient, at_model.model_gradient, upper.model_gradient]
        if not self.terms.problem.private_outer:
            return [*vectors, in_outer], state
        zero, count = np.zeros_like(outer), int(state.get("count", 0)) + 1
        direction, first, second = adam(
            in_outer, state.get("first", zero), state.get("second", zero), count
        )
        moved = self._typed(outer - request.outer_step_size * direction)
        return vectors, {"outer": moved, "first": first, "second": second, "count": np.array(count)}

    def _descend(
        self, vectors: list[Vector], gradient: Vector, step_size: float, state: Arrays
    ) -> Outcome:
        """Sends the gradient of a shared x. Keeps that of a private x, and takes the step here."""
        problem = self.terms.problem
        if not problem.private_outer:
            return [*vectors, gradient], state
        step = step_size * problem.outer_step_scale(self.train) * gradient
        return vectors, {"outer": self._typed(state["outer"] - step)}

    def _newton_direction(self, request: messages.NewtonDirection, outer: Vector) -> Vector:
        problem, target = self.terms.problem, request.target
        if not len(target):
            target = problem.lower(outer, request.model, self.train).model_gradient
        return conjugate_gradients(
            problem.hessian(outer, request.model, self.train),
            target,
            damping=request.damping,
            iterations=request.iterations,
            tolerance=request.tolerance,
        )

    def _tally(self, model: Vector) -> Vector:
        if self.held_out is not None:
            probabilities = self.terms.problem.predict(model, self.held_out.features)
            if probabilities is not None:
                return tally(self.held_out.labels, probabilities)
        return np.zeros(tally_size(self.terms.dimensions.classes))

    def _typed(self, vector: ArrayLike) -> Vector:
        return np.asarray(vector, self.terms.dimensions.dtype)
