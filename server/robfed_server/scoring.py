"""Test metrics: from the coordinator's own test rows, or from rows that the clients hold out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from robfed_common.aggregation.weights import cap_weights
from robfed_common.arrays import Vector
from robfed_common.data.rows import Rows
from robfed_common.messages import Evaluate
from robfed_common.metrics import Metrics, score, score_tally
from robfed_common.problems.base import Problem
from robfed_server.cohort import Cohort

# Work that can wait for a spare moment.
Pending = Callable[[], Metrics]


def score_rows(problem: Problem, model: Vector, rows: Rows) -> Metrics:
    with np.errstate(all="ignore"):
        probabilities = problem.predict(model, rows.features)
    if probabilities is None:
        return {}
    metrics = score(rows.labels, np.asarray(probabilities))
    return metrics if np.isfinite(probabilities).all() else dict.fromkeys(metrics)


def poll_clients(cohort: Cohort, model: Vector, classes: int, max_byzantine: int) -> Pending:
    return partial(
        score_tallies, cohort.ask(Evaluate(model)).vectors("tally"), classes, max_byzantine
    )


def score_tallies(tallies: list[Vector], classes: int, max_byzantine: int) -> Metrics:
    """Pools the sites' counts. For each metric, the f best and f worst sites are left out first."""
    tallies = [counts.astype(np.float64) for counts in tallies if counts[: classes**2].any()]
    scores = [score_tally(counts, classes) for counts in tallies]
    metrics: Metrics = {}
    for name in ("accuracy", "f1", "auc"):
        own = [0.5 if (value := each[name]) is None else value for each in scores]
        ranked = np.argsort(own, kind="stable")
        kept = [tallies[site] for site in ranked[max_byzantine : len(ranked) - max_byzantine]]
        metrics[name] = (
            score_tally(_pool(kept, classes, max_byzantine), classes)[name] if kept else None
        )
    return metrics


def _pool(tallies: list[Vector], classes: int, max_byzantine: int) -> Vector:
    if max_byzantine == 0:
        return np.asarray(sum(tallies))
    rows = np.array([counts[: classes**2].sum() for counts in tallies])
    # A liar's histograms need not add up to its confusion matrix, so it is sized by all it sent.
    totals = np.array([counts.sum() for counts in tallies])
    return np.asarray(cap_weights(rows, max_byzantine) / totals @ np.array(tallies))
