"""What plain central training would score, on rows that only an experiment can pool."""

from collections.abc import Iterator, Sequence

import numpy as np

from robfed.simulation.exact import minimise
from robfed.simulation.world import World
from robfed_common.arrays import Vector
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.metrics import Metrics, score
from robfed_common.problems.base import Problem
from robfed_common.problems.tasks import Classify
from robfed_common.terms import Terms
from robfed_server.scoring import score_rows

ITERATIONS, TOLERANCE = 200, 1e-4

# Multiplications in one pass over the rows, above which baselines would outlast the run itself.
MAX_WORK = 5e8


def baselines(world: World, terms: Terms) -> dict[str, Metrics]:
    """Test metrics of the same model and `l2`, by the rows that it was trained on.

    A custom problem's baselines minimise its lower level, at the initial x.
    """
    problem, test = terms.problem, terms.encode(world.test_rows())
    if test is None or not score_rows(problem, terms.initial_model(), test):
        return {}
    if isinstance(problem, Classify):
        problem = Classify(problem.network, problem.l2, problem.setup)

    def scored(parts: Sequence[Records]) -> Metrics:
        rows = terms.schema.encode(Records.concatenate(parts), terms.dimensions.dtype)
        return score_rows(problem, _fit(problem, terms, rows), test)

    found = {name: scored(parts) for name, parts in _choices(world, terms) if sum(map(len, parts))}
    trains = [shard.train for shard in world.shards.values()]
    if _is_affordable(terms) and len({train.origin for train in trains}) > 1:
        found["one site's rows, on average"] = _mean([scored([train]) for train in trains])
    return found | {"class shares only": _guess(trains, terms, test)}


def _choices(world: World, terms: Terms) -> Iterator[tuple[str, list[Records]]]:
    shards = world.shards
    if _is_affordable(terms):
        yield "pooled training rows", [shard.train for shard in shards.values()]
    if terms.problem.is_bilevel:  # whatever it costs: the model has trained on these rows too
        yield "validation rows only", [s.validation for s in shards.values() if s.validation]
    if world.reference:
        yield "reference rows only", [world.reference]
    if _is_affordable(terms):
        right = (shards[n].train.take(np.flatnonzero(~wrong)) for n, wrong in world.planted.items())
        yield "correctly labelled training rows", list(right)


def _is_affordable(terms: Terms) -> bool:
    return terms.briefing.total_rows * terms.dimensions.model <= MAX_WORK


def _fit(problem: Problem, terms: Terms, rows: Rows) -> Vector:
    count = len(rows) if problem.private_outer else terms.briefing.total_rows
    outer = np.asarray(problem.initial_outer(count), terms.dimensions.dtype)

    def objective(model: Vector) -> tuple[float, Vector]:
        value = problem.lower(outer, model, rows)
        return value.loss, np.asarray(value.model_gradient)

    with np.errstate(all="ignore"):
        return minimise(objective, terms.initial_model(), TOLERANCE, ITERATIONS)


def _guess(trains: Sequence[Records], terms: Terms, test: Rows) -> Metrics:
    """The model that ignores every feature."""
    labels = np.concatenate([terms.schema.encode_labels(train) for train in trains])
    shares = np.bincount(labels, minlength=terms.dimensions.classes) / len(labels)
    return score(test.labels, np.broadcast_to(shares, (len(test), len(shares))))


def _mean(scores: Sequence[Metrics]) -> Metrics:
    known = {name: [v for s in scores if (v := s[name]) is not None] for name in scores[0]}
    return {name: float(np.mean(values)) if values else None for name, values in known.items()}
