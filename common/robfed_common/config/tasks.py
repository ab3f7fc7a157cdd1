"""`[task]`: what is learned. Each kind builds its problem."""

import hashlib
import inspect
from abc import abstractmethod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue

from robfed_common.config.base import Count, NameOrTable, NonNegative, Positive, Settings
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.plugins import FunctionName, load_function
from robfed_common.problems import tasks
from robfed_common.problems.base import Problem, Setup
from robfed_common.problems.networks import Linear, Mlp, Network

MAX_MODEL_SIZE = 50_000_000


class Task(Settings):
    dtype: Literal["float32", "float64"] = "float64"

    def problem(self, schema: Schema, seed: int) -> Problem:
        return self.build(Setup(schema.width, len(schema.classes), np.dtype(self.dtype), seed))

    @abstractmethod
    def build(self, setup: Setup) -> Problem: ...

    def fingerprint(self) -> str:
        """Equal on two machines that solve the same problem, wherever each keeps its code."""
        return hashlib.sha256(self.model_dump_json(exclude={"factory"}).encode()).hexdigest()


class _BuiltIn(Task):
    model: Literal["linear", "mlp"] = "linear"
    hidden: Count = 32
    l2: NonNegative = 1e-3

    def network(self, setup: Setup) -> Network:
        outputs = 1 if setup.classes == 2 else setup.classes
        network: Network = Linear(setup.features, outputs)
        if self.model == "mlp":
            network = Mlp(setup.features, self.hidden, outputs)
        if network.size > MAX_MODEL_SIZE:
            raise InputError(
                f"{setup.features:,} features and {setup.classes:,} classes make a model of "
                f"{network.size:,} numbers; the limit is {MAX_MODEL_SIZE:,}. "
                "Leave columns out with data.ignore, or lower task.hidden."
            )
        return network


class Classify(_BuiltIn):
    kind: Literal["classify"] = "classify"

    def build(self, setup: Setup) -> Problem:
        return tasks.Classify(self.network(setup), self.l2, setup)


class CleanLabels(_BuiltIn):
    kind: Literal["clean-labels"] = "clean-labels"
    outer: Literal["private", "shared"] = "private"

    def build(self, setup: Setup) -> Problem:
        private = self.outer == "private"
        return tasks.CleanLabels(self.network(setup), self.l2, setup, private=private)


class LearnRegularization(_BuiltIn):
    kind: Literal["learn-regularization"] = "learn-regularization"
    l2: Positive = 1e-4

    def build(self, setup: Setup) -> Problem:
        return tasks.LearnRegularization(self.network(setup), self.l2, setup)


class Custom(Task):
    kind: Literal["custom"] = "custom"
    factory: FunctionName
    options: dict[str, JsonValue] = Field(default_factory=dict)

    def build(self, setup: Setup) -> Problem:
        factory = load_function(self.factory)
        if missing := sorted(getattr(factory, "__abstractmethods__", ())):
            raise InputError(f"{self.factory} must define {' and '.join(missing)}.")
        try:
            inspect.signature(factory).bind(setup, **self.options)
        except TypeError as error:
            raise InputError(
                f"{self.factory} must take setup and task.options: {error}."
            ) from error
        problem = factory(setup, **self.options)
        if not isinstance(problem, Problem):
            raise InputError(
                f"{self.factory} returned a {type(problem).__name__}; it must be a robfed.Problem."
            )
        return problem


def _classify_by_default(table: Any) -> Any:
    return {"kind": "classify", **table} if isinstance(table, dict) else table


AnyTask = Annotated[
    Classify | CleanLabels | LearnRegularization | Custom,
    Field(discriminator="kind"),
    BeforeValidator(_classify_by_default),
    NameOrTable,
]
