"""What plain central training would score, on rows that only an experiment can pool."""

from collections.abc import Iterator, Sequence
from functools import singledispatch

import numpy as np

from robfed.simulation.dataset import Dataset
from robfed.simulation.exact import minimise
from robfed.trees.baselines import pooled_trees
from robfed_common.arrays import Arrays, Vector
from robfed_common.data.joining import join_records
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.training.context import TrainingContext, flat_model
from robfed_common.training.problems.base import Problem
from robfed_common.training.settings import TrainingTask
from robfed_common.trees.local import TreeContext
from robfed_common.trees.settings import TreeSettings
from robfed_server.run.scoring import score_rows

ITERATIONS, TOLERANCE = 200, 1e-4

# Multiplications in one pass over the rows, above which baselines would outlast the run itself.
MAX_WORK = 5e8


@singledispatch
def baselines(task: Task, dataset: Dataset, context: RunContext) -> dict[str, Metrics]:
    """Returns test metrics to compare a run's with, where its kind of task has any."""
    return {}


@baselines.register
def _trained(task: TrainingTask, dataset: Dataset, context: TrainingContext) -> dict[str, Metrics]:
    """Returns the test metrics of the same model and `l2`, trained centrally on various rows.

    A custom problem's baselines minimise its lower level, at the initial x.
    """
    if task.reads_datasets:  # each would load every input hundreds of times
        return {}
    test = context.encode(dataset.test_rows())
    if test is None or not score_rows(context, _named(context.initial_model(), context), test):
        return {}
    plain = task.single_level()
    problem = context.problem if plain is task else plain.problem(context.schema, context.seed)

    def scored(parts: Sequence[Records]) -> Metrics:
        rows = context.schema.encode(join_records(parts), context.dimensions.dtype)
        return score_rows(context, _named(_fit(problem, context, rows), context), test)

    found = {
        name: scored(parts) for name, parts in _choices(dataset, context) if sum(map(len, parts))
    }
    trains = [shard.train for shard in dataset.shards.values()]
    if _is_affordable(context) and len({train.origin for train in trains}) > 1:
        found["one site's rows, on average"] = _mean([scored([train]) for train in trains])
    return found | _guess(trains, context, test)


@baselines.register
def _trees(task: TreeSettings, dataset: Dataset, context: TreeContext) -> dict[str, Metrics]:
    if not (test := context.encode(dataset.test_rows())):
        return {}
    pooled = pooled_trees(dataset, context)
    found = {"pooled training rows, by scikit-learn": pooled} if pooled else {}
    return found | _guess([shard.train for shard in dataset.shards.values()], context, test)


def _choices(dataset: Dataset, context: TrainingContext) -> Iterator[tuple[str, list[Records]]]:
    shards = dataset.shards
    if _is_affordable(context):
        yield "pooled training rows", [shard.train for shard in shards.values()]
    if context.problem.is_bilevel:  # whatever it costs: the model has trained on these rows too
        yield "validation rows only", [s.validation for s in shards.values() if s.validation]
    if dataset.reference:
        yield "reference rows only", [dataset.reference]
    if _is_affordable(context):
        right = (
            shards[n].train.take(np.flatnonzero(~wrong)) for n, wrong in dataset.planted.items()
        )
        yield "correctly labelled training rows", list(right)


def _named(parameters: Vector, context: TrainingContext) -> Arrays:
    return flat_model(parameters, context.initial_outer())


def _is_affordable(context: RunContext) -> bool:
    return context.briefing.total_rows * context.dimensions.model <= MAX_WORK


def _fit(problem: Problem, context: TrainingContext, rows: Rows) -> Vector:
    count = len(rows) if problem.private_outer else context.briefing.total_rows
    outer = np.asarray(problem.initial_outer(count), context.dimensions.dtype)

    def objective(model: Vector) -> tuple[float, Vector]:
        value = problem.lower(outer, model, rows)
        return value.loss, np.asarray(value.model_gradient)

    with np.errstate(all="ignore"):
        return minimise(objective, context.initial_model(), TOLERANCE, ITERATIONS)


def _guess(trains: Sequence[Records], context: RunContext, test: Rows) -> dict[str, Metrics]:
    """Returns the test metrics of the model that ignores every feature."""
    outcome = context.schema.outcome
    constant = outcome.constant_prediction(np.concatenate(list(map(outcome.encode, trains))))
    name = "the mean label only" if context.schema.target else "class shares only"
    predictions = np.broadcast_to(constant, (len(test), len(constant)))
    return {name: outcome.score(test.labels, predictions)}


def _mean(scores: Sequence[Metrics]) -> Metrics:
    known = {name: [v for s in scores if (v := s[name]) is not None] for name in scores[0]}
    return {name: float(np.mean(values)) if values else None for name, values in known.items()}
