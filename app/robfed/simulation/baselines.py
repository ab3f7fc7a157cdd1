"""What plain central training would score, on rows that only an experiment can pool."""

import numpy as np

from robfed.simulation.exact import minimise
from robfed.simulation.world import World
from robfed_client.shard import Shard
from robfed_common.arrays import Vector
from robfed_common.data.records import Records
from robfed_common.metrics import Metrics
from robfed_common.problems.tasks import Classify
from robfed_common.terms import Terms
from robfed_server.scoring import score_rows

ITERATIONS, TOLERANCE = 200, 1e-4

# Multiplications in one pass over the rows, above which baselines would outlast the run itself.
MAX_WORK = 5e8


def baselines(world: World, terms: Terms) -> dict[str, Metrics]:
    """Test metrics of the same model and `l2`, by the rows that it was trained on."""
    problem, schema, dtype = terms.problem, terms.schema, terms.dimensions.dtype
    if (
        not isinstance(problem, Classify)
        or terms.briefing.total_rows * terms.dimensions.model > MAX_WORK
    ):
        return {}
    pooled = Shard.pool(list(world.shards.values()))
    test = world.test or pooled.held_out
    if test is None:
        return {}
    choices: dict[str, Records | None] = {
        "pooled training rows": pooled.train,
        "validation rows only": pooled.validation if problem.is_bilevel else None,
        "reference rows only": world.reference,
    }
    if world.planted:
        clean = np.flatnonzero(~np.concatenate(list(world.planted.values())))
        choices["correctly labelled training rows"] = pooled.train.take(clean)
    plain, scored = Classify(problem.network, problem.l2, problem.setup), schema.encode(test, dtype)

    def fit(records: Records) -> Vector:
        rows = schema.encode(records, dtype)

        def objective(model: Vector) -> tuple[float, Vector]:
            value = plain.lower(model[:0], model, rows)
            return value.loss, value.model_gradient

        return minimise(objective, terms.initial_model(), TOLERANCE, ITERATIONS)

    return {name: score_rows(plain, fit(rows), scored) for name, rows in choices.items() if rows}
