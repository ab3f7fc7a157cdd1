"""A problem on one holder's rows, and the base of the requests that it answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.losses import TRAIN, VALIDATION
from robfed_common.protocol.operation import Computed, Operation
from robfed_common.randomness import generator
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.training.context import TrainingContext
from robfed_common.training.problems.base import Evaluation, Problem
from robfed_common.training.problems.solvers import Product


@dataclass(frozen=True)
class LocalProblem(LocalTask):
    """Evaluates a problem's two levels on one holder's rows."""

    context: TrainingContext
    # Where the rows are minibatches, this draws new ones.
    redraw: Callable[[], "LocalProblem"] | None = None

    @classmethod
    def of(cls, shard: Shard, context: RunContext, slots: Indices | None = None) -> Self:
        local = super().of(shard, context, slots)
        if local.problem.is_bilevel and shard.validation is None:
            raise InputError(
                f"A bilevel task needs validation rows, and {shard.train.origin} came with none. "
                "Set data.validation, or give the site a `validation` file."
            )
        return local

    @property
    def problem(self) -> Problem:
        return self.context.problem

    def minibatch(self, size: int, client: str, exchange: int) -> "LocalProblem":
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

    def measure(self, model: Arrays, state: Arrays) -> Metrics:
        """Returns the losses, and the user's metrics on the validation and the held-out rows."""
        problem, point = self.problem, (state.get("outer", model["outer"]), model["parameters"])
        parts = {"train_": self.train, "validation_": self.validation, "": self.held_out}
        found: Metrics = {}
        for prefix, rows in parts.items():
            if rows is None or len(rows) < self.min_count:
                continue
            if prefix:
                is_upper = problem.is_bilevel and prefix == "validation_"
                value = problem.upper(*point, rows) if is_upper else problem.lower(*point, rows)
                found[f"{prefix}loss"] = value.loss
            if prefix != "train_":
                found |= {prefix + name: each for name, each in self._own(model, rows).items()}
        return found

    def _own(self, model: Arrays, rows: Rows) -> Metrics:
        predictor = self.context.predictor
        if type(self.problem).metrics is Problem.metrics:
            return {}
        predictions = predictor.predict(model, rows.features)
        return {} if predictions is None else predictor.metrics(rows.labels, predictions)

    def lower(self, outer: Vector, model: Vector) -> Evaluation:
        evaluation = self.problem.lower(outer, model, self.train)
        self.note_loss(TRAIN, lambda: evaluation.loss)
        return evaluation

    def upper(self, outer: Vector, model: Vector) -> Evaluation:
        evaluation = self.problem.upper(outer, model, self._validation)
        self.note_loss(VALIDATION, lambda: evaluation.loss)
        return evaluation

    def hessian(self, outer: Vector, model: Vector, penalty: float = 0) -> Product:
        """Returns a function that multiplies by the Hessian in the model.

        The Hessian is that of f + penalty · g, or of g alone if the penalty is 0.
        """
        lower = self.problem.hessian(outer, model, self.train)
        if penalty == 0:
            return lower
        upper = self.problem.upper_hessian(outer, model, self._validation)
        return lambda direction: upper(direction) + penalty * lower(direction)

    @property
    def _validation(self) -> Rows:
        if self.validation is None or not self.problem.is_bilevel:
            raise ProtocolError("a bilevel request in a single-level task")
        return self.validation


@dataclass(frozen=True, eq=False)
class TrainingOperation(Operation):
    """A request about a problem's objectives."""

    works_on = LocalProblem

    def compute(self, local: LocalProblem, state: Arrays) -> Computed:
        return self.compute_at(
            local, state.get("outer", getattr(self, "outer", np.zeros(0))), state
        )

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        """Computes the reply at `outer`, which is the site's private x or the request's."""
        raise NotImplementedError

    def check(self, dimensions: Dimensions) -> None:
        if dimensions.outer and not hasattr(self, "outer"):
            raise ProtocolError(f"a {type(self).__name__} request with no x, which this task needs")
        super().check(dimensions)
