"""`[task]` for the tasks that train. Each kind builds its problem."""

import inspect
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal, cast

import numpy as np
from pydantic import Field, JsonValue

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.schema import Schema
from robfed_common.data.settings import LabelType
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_common.settings.base import Count, NonNegative, Positive
from robfed_common.settings.features import Asset, Feature
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.tasks.base import Task
from robfed_common.training.context import ProblemPredictor, TrainingContext
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems import tasks
from robfed_common.training.problems.base import Problem, Setup
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer, Linear, Mlp, Network
from robfed_common.training.problems.private_regularization import PrivateRegularization
from robfed_common.training.problems.representation import LearnRepresentation


class TrainingTask(Task):
    """A task whose model is one flat vector, which an algorithm trains on a `Problem`."""

    local = LocalProblem

    is_bilevel: ClassVar[bool | None] = False
    """Whether the task learns an outer variable x. None if only the problem can tell."""

    has_bounded_sensitivity: ClassVar[bool] = False
    """Whether a row's gradient can be clipped, as differential privacy needs."""

    @abstractmethod
    def build(self, setup: Setup) -> Problem: ...

    def problem(self, schema: Schema, seed: int) -> Problem:
        """Builds the problem for the agreed schema."""
        sizes = schema.width, schema.outcome.size
        return self.build(Setup(*sizes, np.dtype(self.dtype), seed, self.is_in_training_mode))

    def predictor(self, schema: Schema, seed: int) -> ProblemPredictor:
        return ProblemPredictor(self.problem(schema, seed), schema, self.dtype)

    def context(self, briefing: Briefing, seed: int) -> TrainingContext:
        if self.has_row_slots and briefing.total_rows > MAX_MODEL_SIZE:
            raise ProtocolError(f"a shared x of over {MAX_MODEL_SIZE:,} rows")
        plain = super().context(briefing, seed)
        problem = cast(ProblemPredictor, plain.predictor).problem
        outer = 0 if problem.private_outer else len(problem.initial_outer(briefing.total_rows))
        sizes = replace(plain.dimensions, outer=outer, statistics=problem.statistics)
        more = problem, self.linear_structure(problem), self.weighs_rows
        return TrainingContext(briefing, plain.schema, plain.predictor, sizes, seed, *more)

    def lacks(self) -> set[Asset]:
        levels = {None: set(), True: {Asset.ONE_LEVEL}, False: {Asset.TWO_LEVELS}}
        unbounded = set() if self.has_bounded_sensitivity else {Asset.BOUNDED_ROWS}
        return {Asset.OWN_LOOP, Asset.TREES, *levels[self.is_bilevel], *unbounded}

    def single_level(self) -> "TrainingTask":
        """Returns the task that trains the same model and penalty plainly, as far as is known."""
        return self

    def linear_structure(self, problem: Problem) -> LinearStructure | None:
        """Returns what is known of the problem's gradients if it is a linear classifier."""
        return None

    @property
    def is_in_training_mode(self) -> bool:
        return False


class _BuiltIn(TrainingTask):
    model: Literal["linear", "mlp"] = "linear"
    hidden: Count = 32
    l2: NonNegative = 1e-3

    def single_level(self) -> TrainingTask:
        return ClassifySettings(dtype=self.dtype, model=self.model, hidden=self.hidden, l2=self.l2)

    def linear_weights(self, schema: Schema, model: Arrays) -> tuple[Matrix, Vector] | None:
        if self.model != "linear":
            return None
        layer = Layer(schema.width, _outputs(schema.outcome.size))
        weights, intercepts = layer.split(model["parameters"])
        return weights.T, intercepts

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
    """The task `classify`, which predicts a class."""

    has_bounded_sensitivity = True
    kind: Literal["classify"] = "classify"

    def build(self, setup: Setup) -> Problem:
        return tasks.Classify(self.network(setup), self.l2, setup)


class RegressSettings(_BuiltIn):
    """The task `regress`, which predicts a number."""

    kind: Literal["regress"] = "regress"

    @property
    def label_type(self) -> LabelType:
        return "number"

    def single_level(self) -> TrainingTask:
        return self

    def linear_structure(self, problem: Problem) -> None:
        return None  # the bounds of `LinearStructure` hold only for a cross-entropy

    def build(self, setup: Setup) -> Problem:
        return tasks.Regress(self.network(setup), self.l2, setup)


class CleanLabelsSettings(_BuiltIn):
    """The task `clean-labels`, which learns a weight for each training row to find wrong labels."""

    is_bilevel = weighs_rows = True
    validation_share = 0.2
    kind: Literal["clean-labels"] = "clean-labels"
    outer: Literal["private", "shared"] = "private"

    @property
    def has_row_slots(self) -> bool:
        return self.outer == "shared"

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if self.has_row_slots:  # each row's entry is zero in the replies of all sites but one
            yield Feature('task.outer = "shared"', removes=[Asset.ALIKE_REPLIES])

    def build(self, setup: Setup) -> Problem:
        private = self.outer == "private"
        return tasks.CleanLabels(self.network(setup), self.l2, setup, private=private)


class LearnRegularizationSettings(_BuiltIn):
    """The task `learn-regularization`, which learns a ridge penalty for each feature."""

    is_bilevel = True
    validation_share = 0.5
    kind: Literal["learn-regularization"] = "learn-regularization"
    l2: Positive = 1e-4
    outer: Literal["private", "shared"] = "shared"

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if self.outer == "private":
            yield Feature('task.outer = "private"', removes=[Asset.KNOWN_PENALTY])

    def linear_structure(self, problem: Problem) -> LinearStructure | None:
        if isinstance(problem, PrivateRegularization) and self.model == "linear":
            return LinearStructure(problem.network.first_layer, problem.known_ridge)
        return super().linear_structure(problem)

    def build(self, setup: Setup) -> Problem:
        kind = PrivateRegularization if self.outer == "private" else tasks.LearnRegularization
        return kind(self.network(setup), self.l2, setup)


class LearnRepresentationSettings(_BuiltIn):
    """The task `learn-representation`, which learns a hidden layer for a linear head."""

    is_bilevel = True
    validation_share = 0.5
    kind: Literal["learn-representation"] = "learn-representation"
    model: Literal["mlp"] = "mlp"

    def single_level(self) -> TrainingTask:
        return self  # the baselines fit the head alone, on the initial layer

    def linear_structure(self, problem: Problem) -> None:
        return None

    def build(self, setup: Setup) -> Problem:
        return LearnRepresentation(cast(Mlp, self.network(setup)), self.l2, setup)


class CustomSettings(TrainingTask):
    is_bilevel = None
    has_bounded_sensitivity = True  # whether its problem can clip is tested once that is built
    kind: Literal["custom"] = "custom"
    factory: FunctionName
    training_mode: bool | None = None  # true by default under `sgd`
    dataset: bool = False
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

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if self.dataset:  # no digest covers the inputs, and `collate` may mix them
            yield Feature("task.dataset", removes=[Asset.BOUNDED_ROWS])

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
