"""Test metrics: from the coordinator's own test rows, or from rows that the clients hold out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from robfed_common.arrays import Arrays, Matrix
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.rows import Rows
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.context import RunContext
from robfed_server.run.resources import Resources

# The slow part of a measurement, left to the background writer.
Pending = Callable[[], Metrics]


class Scorer:
    """A scorer of models, on the coordinator's test rows or on the clients' held-out rows."""

    def __init__(self, run: Resources, context: RunContext) -> None:
        self._run, self._context, self._test = run, context, context.encode(run.kit.test)

    def __call__(self, model: Arrays) -> Pending | None:
        run, context = self._run, self._context
        if self._test is not None:
            return partial(score_rows, context, model, self._test)
        if not run.kit.is_tested_by_clients:
            return None
        max_byzantine = run.registry.remaining_byzantine
        tallies = run.tallies.collect(pack(model), context.dimensions)
        return partial(context.schema.outcome.score_tallies, tallies, max_byzantine)


def score_rows(context: RunContext, model: Arrays, rows: Rows) -> Metrics:
    with np.errstate(all="ignore"):
        predictions = context.predictor.predict(model, rows.features)
    if predictions is None:
        return {}
    return score_predictions(context, rows.labels, np.asarray(predictions))


def score_predictions(context: RunContext, labels: np.ndarray, predictions: Matrix) -> Metrics:
    """Returns the metrics of the predictions, all None if any prediction is not finite."""
    metrics = context.schema.outcome.score(labels, predictions)
    if not np.isfinite(predictions).all():
        return dict.fromkeys(metrics)
    return metrics | context.predictor.metrics(labels, predictions)
