"""A problem as a run has agreed on it, and as its saved model predicts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.protocol import named_numbers
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_common.settings.features import Asset, Feature
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.predictor import Predictor, vector_misfit
from robfed_common.training.problems.base import Problem
from robfed_common.training.problems.linear import LinearStructure


def flat_model(parameters: Vector, outer: Vector) -> Arrays:
    """Names the two arrays of a trained model: y, and x where x is shared."""
    return {"parameters": parameters, "outer": outer}


class ProblemPredictor(Predictor):
    """Predicts with a `Problem`, from a model that `flat_model` has named."""

    def __init__(self, problem: Problem, schema: Schema, dtype: str) -> None:
        super().__init__(schema, dtype)
        self.problem = problem
        if problem.private_outer and problem.predicts_with_outer:
            raise InputError(
                f"{type(problem).__name__} predicts with x, and a private x stays at its site. "
                "Share x, or predict without it."
            )

    @cached_property
    def size(self) -> int:
        model = np.asarray(self.problem.initial_model())
        if model.ndim != 1 or not 1 <= model.size <= MAX_MODEL_SIZE:
            raise InputError(
                f"initial_model gave shape {model.shape}; it must be a flat vector of "
                f"1 to {MAX_MODEL_SIZE:,} numbers."
            )
        return model.size

    def predict(self, model: Arrays, features: Features) -> Matrix | None:
        return self.problem.predict_at(model["outer"], model["parameters"], features)

    def metrics(self, labels: Indices, predictions: Matrix) -> Metrics:
        own = self.problem.metrics(labels, predictions)
        return named_numbers.checked(own) if own else {}

    def from_named_tensors(self, tensors: Arrays) -> Arrays:
        return flat_model(self.problem.from_named_tensors(tensors), np.zeros(0))

    def misfit(self, model: Arrays) -> str | None:
        outer = vector_misfit(model, "outer", np.size(model.get("outer", ())))
        return vector_misfit(model, "parameters", self.size) or outer

    def named_tensors(self, model: Arrays) -> Arrays:
        return self.problem.named_tensors(model["parameters"])


@dataclass(frozen=True)
class TrainingContext(RunContext):
    """The context of a run that trains. `linear` is set for a built-in linear classifier."""

    problem: Problem
    linear: LinearStructure | None
    weighs_rows: bool

    def initial_model(self) -> Vector:
        return np.asarray(self.problem.initial_model(), self.dimensions.dtype)

    def initial_outer(self) -> Vector:
        """Returns the shared x, which is empty when x is private or absent."""
        if not self.dimensions.outer:
            return np.zeros(0, self.dimensions.dtype)
        outer = self.problem.initial_outer(self.briefing.total_rows)
        return np.asarray(outer, self.dimensions.dtype)

    def features(self) -> Iterator[Feature]:
        """Yields what only the built problem can tell."""
        problem = self.problem
        name, level = type(problem).__name__, "defines" if problem.is_bilevel else "lacks"
        lacked = Asset.ONE_LEVEL if problem.is_bilevel else Asset.TWO_LEVELS
        yield Feature(f"{name}, which {level} `upper`,", removes=[lacked])
        if problem.convexity is None:
            yield Feature(f"{name}, which states no `convexity`,", removes=[Asset.CONVEXITY])
        if type(problem).predict is Problem.predict:
            yield Feature(f"{name}, which lacks `predict`,", removes=[Asset.PREDICTIONS])
        if problem.statistics:
            remedy = "use GroupNorm, or set task.training_mode = false"
            yield Feature(f"BatchNorm in {name}", removes=[Asset.NO_STATISTICS], remedy=remedy)


def linear_structure(context: RunContext) -> LinearStructure | None:
    """Returns what is known of a run's gradients, if it trains a built-in linear classifier."""
    return context.linear if isinstance(context, TrainingContext) else None
