"""Asks the sites for losses and metrics, and combines them so that liars cannot move them."""

from functools import cached_property

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.shard import Shard
from robfed_common.protocol import named_numbers
from robfed_common.protocol.named_arrays import pack
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.tasks.operations import METRICS, Measure
from robfed_server.defense.weighting import ClientWeights
from robfed_server.run.resources import Resources


def is_outvoted(run: Resources) -> bool:
    """Returns whether liars may be half the sites or more, so that no trim can stop them."""
    registry = run.registry
    return 2 * registry.remaining_byzantine >= len(registry.active(run.transport.members()))


class Measurer:
    """Measures a model at the sites.

    Where liars could outvote the others, trusted sites answer alone, or else the reference rows.
    """

    def __init__(self, run: Resources, context: RunContext) -> None:
        self._run, self._context = run, context

    def __call__(self, model: Arrays) -> Metrics:
        run, defense = self._run, self._run.plan.defense
        liars, only = run.registry.remaining_byzantine, tuple[str, ...]()
        if is_outvoted(run):
            if not defense.trusted:
                return measure_here(self._reference, model) if self._reference else {}
            liars, only = 0, defense.trusted
        replies = run.collector.collect(Measure(pack(model)), self._context.dimensions, only)
        reports = list(map(named_numbers.from_vector, replies.vectors(METRICS)))
        weights = ClientWeights(run.registry, defense).of(replies.names, liars)
        return combined(reports, weights.tolist(), liars)

    @cached_property
    def _reference(self) -> LocalTask | None:
        rows = self._run.kit.reference
        return self._run.plan.task.local.of(Shard(rows, rows), self._context) if rows else None


def measure_here(local: LocalTask, model: Arrays) -> Metrics:
    """Returns the metrics on rows that the coordinator holds."""
    return named_numbers.checked(local.measure(model, local.initial_state()))


def combined(reports: list[Metrics], weights: list[float], liars: int) -> Metrics:
    """Returns each metric's weighted mean, less the `liars` highest and lowest reports.

    A name counts if more sites than `liars` give it. If the honest sites all give the same names,
    each value lies within their range.
    """
    metrics: Metrics = {}
    for name in sorted({name for report in reports for name in report}):
        if (named := sum(name in report for report in reports)) <= liars:
            continue
        pairs = zip((report.get(name) for report in reports), weights, strict=True)
        ranked = sorted((value, weight) for value, weight in pairs if value is not None)
        trim = min(liars, (named - 1) // 2)
        kept = ranked[trim : len(ranked) - trim]
        metrics[name] = float(np.average(kept, 0, [w for _, w in kept])[0]) if kept else None
    return metrics
