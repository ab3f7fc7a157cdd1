"""`[task]`: what is learned. Each kind builds its problem."""

import hashlib
import inspect
from typing import Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field, JsonValue

from robfed_common.arrays import Features
from robfed_common.settings.base import Count, NonNegative, Positive, Settings, added
from robfed.config.data import Data
from robfed_common.data.settings import LabelType
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.training.problems import tasks
from robfed_common.training.problems.base import Problem, Setup
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer, Linear, Mlp, Network
from robfed_common.training.problems.private_regularization import PrivateRegularization





class _BuiltIn(Task):
    model: Literal["linear", "mlp"] = "linear"
    hidden: Count = 32
    l2: NonNegative = 1e-3

    def single_level(self) -> Task:
        return ClassifySettings(dtype=self.dtype, model=self.model, hidden=self.hidden, l2=self.l2)

    def linear_layer(self, schema: Schema) -> Layer | None:
        is_linear = self.model == "linear"
        return Layer(schema.width, _outputs(schema.outcome.size)) if is_linear else None

    def linear_structure(self, problem: Problem) -> LinearStructure | None:
        built = cast(tasks.Classify, problem)
        is_linear = self.model == "linear"
        return LinearStructure(built.network.first_layer, built.ridge) if is_linear else None

    def network(self, setup: Setup) -> Network:
        outputs = _outputs(setup.classes)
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


def _outputs(classes: int) -> int:
    return 1 if classes == 2 else classes


class ClassifySettings(_BuiltIn):
    has_bounded_sensitivity = True
    kind: Literal["classify"] = "classify"

    def build(self, setup: Setup) -> Problem:
        return tasks.Classify(self.network(setup), self.l2, setup)


class RegressSettings(_BuiltIn):
    kind: Literal["regress"] = "regress"

    @property
    def label_type(self) -> LabelType:
        return "number"

    def single_level(self) -> Task:
        return self

    def linear_structure(self, problem: Problem) -> None:
        return None  # its bounds hold for a cross-entropy alone

    def build(self, setup: Setup) -> Problem:
        return tasks.Regress(self.network(setup), self.l2, setup)


class CleanLabelsSettings(_BuiltIn):
    is_bilevel = weighs_rows = True
    validation_share = 0.2
    kind: Literal["clean-labels"] = "clean-labels"
    outer: Literal["private", "shared"] = "private"

    @property
    def has_row_slots(self) -> bool:
        return self.outer == "shared"

    def build(self, setup: Setup) -> Problem:
        private = self.outer == "private"
        return tasks.CleanLabels(self.network(setup), self.l2, setup, private=private)


class LearnRegularizationSettings(_BuiltIn):
    is_bilevel = True
    validation_share = 0.5
    kind: Literal["learn-regularization"] = "learn-regularization"
    l2: Positive = 1e-4
    outer: Literal["private", "shared"] = added("shared")

    def linear_structure(self, problem: Problem) -> LinearStructure | None:
        if isinstance(problem, PrivateRegularization) and self.model == "linear":
            return LinearStructure(problem.network.first_layer, problem.known_ridge)
        return super().linear_structure(problem)

    def build(self, setup: Setup) -> Problem:
        kind = PrivateRegularization if self.outer == "private" else tasks.LearnRegularization
        return kind(self.network(setup), self.l2, setup)


class CustomSettings(Task):
    is_bilevel = None
    has_bounded_sensitivity = True  # if its problem can clip, which is tried once that is built
    kind: Literal["custom"] = "custom"
    factory: FunctionName
    training_mode: bool | None = added(None)  # true by default under `sgd`
    dataset: bool = added(False)
    options: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def label_type(self) -> None:
        return None

    @property
    def is_in_training_mode(self) -> bool:
        return bool(self.training_mode)

    @property
    def code(self) -> str:
        return self.factory

    @property
    def reads_datasets(self) -> bool:
        return self.dataset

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
