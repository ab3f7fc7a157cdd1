"""The run's problem on one holder's rows: a site's, the reference rows, or an attacker's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.tasks.context import RunContext
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.operation import Computed, Operation
from robfed_common.training.problems.base import Evaluation, Problem
from robfed_common.training.problems.solvers import Product
from robfed_common.randomness import generator


@dataclass(frozen=True)
class LocalProblem:
    context: RunContext
    train: Rows
    validation: Rows | None
    held_out: Rows | None
    # Where the rows above are minibatches, this draws new ones.
    redraw: Callable[[], "LocalProblem"] | None = None
    # The honest client whose rows these are, in the process that may also hold an attacker's copy.
    client: str = ""
    # No count from 1 to below this may leave the site, or follow from what does.
    min_count: int = 1

    @classmethod
    def of(cls, shard: Shard, context: RunContext, slots: Indices | None = None) -> Self:
        train = replace(
            context.task.encode(context.problem, context.schema, shard.train), slots=slots
        )
        if context.problem.is_bilevel and shard.validation is None:
            raise InputError(
                f"A bilevel task needs validation rows, and {shard.train.origin} came with none. "
                "Set data.validation, or give the site a `validation` file."
            )
        return cls(context, train, context.encode(shard.validation), context.encode(shard.held_out))

    @property
    def problem(self) -> Problem:
        return self.context.problem

    def minibatch(self, size: int, client: str, exchange: int) -> "LocalProblem":
        """With so many training rows, and so many validation rows. A size of 0 keeps them all."""
        if not size:
            return self
        random = generator(self.context.seed, "minibatch", client, exchange)

        def draw() -> LocalProblem:
            train = self.train.minibatch(size, random)
            validation = self.validation and self.validation.minibatch(size, random)
            return replace(self, train=train, validation=validation, redraw=draw)

        return draw()

    def initial_state(self) -> Arrays:
        if not self.problem.private_outer:
            return {}
        return {"outer": self.typed(self.problem.initial_outer(len(self.train)))}

    def answer(self, request: Operation, state: Arrays) -> Computed:
        """A pure function, so that a request can be repeated and a run wound back."""
        outer = state.get("outer", getattr(request, "outer", np.zeros(0)))
        with np.errstate(all="ignore"):  # the caller reports overflow to the coordinator
            vectors, state = request.compute(self, outer, state)
            vectors = [self.typed(vector) for vector in vectors]
        sizes = request.reply_sizes(self.context.dimensions)
        for (part, size), vector in zip(sizes.items(), vectors, strict=True):
            if vector.shape != (size,):
                raise InputError(
                    f"The problem's {part.name} has shape {vector.shape}, not ({size},). "
                    "Every gradient must be flat; robfed.check_gradients finds the one that is not."
                )
        return vectors, state

    def lower(self, outer: Vector, model: Vector) -> Evaluation:
        return self.problem.lower(outer, model, self.train)

    def upper(self, outer: Vector, model: Vector) -> Evaluation:
        return self.problem.upper(outer, model, self._validation)

    def hessian(self, outer: Vector, model: Vector, penalty: float = 0) -> Product:
        """In the model: of f + penalty · g, or of g alone if the penalty is 0."""
        lower = self.problem.hessian(outer, model, self.train)
        if penalty == 0:
            return lower
        upper = self.problem.upper_hessian(outer, model, self._validation)
        return lambda direction: upper(direction) + penalty * lower(direction)

    def typed(self, vector: ArrayLike) -> Vector:
        return np.asarray(vector, self.context.dimensions.dtype)

    @property
    def _validation(self) -> Rows:
        if self.validation is None or not self.problem.is_bilevel:
            raise ProtocolError("a bilevel request in a single-level task")
        return self.validation
