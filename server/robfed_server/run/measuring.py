"""Asks the sites for losses and metrics, and combines them so that liars cannot move them."""

from functools import cached_property

from robfed_common.arrays import Arrays
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.shard import Shard
from robfed_common.protocol import losses, named_numbers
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
        self._weights = ClientWeights(run.registry, run.plan.defense)

    def __call__(self, model: Arrays) -> Metrics:
        run, defense = self._run, self._run.plan.defense
        liars, only = run.registry.remaining_byzantine, tuple[str, ...]()
        if is_outvoted(run):
            if not defense.trusted:
                return measure_here(self._reference, model) if self._reference else {}
            liars, only = 0, defense.trusted
        replies = run.collector.collect(Measure(pack(model)), self._context.dimensions, only)
        reports = list(map(named_numbers.from_vector, replies.vectors(METRICS)))
        return combined(reports, self._weights.of(replies.names, liars).tolist(), liars)

    def losses(self, model: Arrays) -> Metrics:
        """Returns the last losses that came with this round's answers."""
        run, found = self._run, Metrics()
        for numbers, asked, liars in run.collector.losses.of(run.collector.exchanges.round):
            names, trim = list(numbers), liars
            if 2 * liars >= asked:
                names, trim = [name for name in names if name in run.plan.defense.trusted], 0
            if names:
                reports = [losses.from_numbers(numbers[name]) for name in names]
                found |= combined(reports, self._weights.of(names, trim).tolist(), trim)
        if found or self._reference is None:
            return found
        own = measure_here(self._reference, model)
        return {name: own[name] for name in own.keys() & {losses.TRAIN}}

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
        total = sum(weight for _, weight in kept)
        metrics[name] = sum(value * weight / total for value, weight in kept) if total else None
    return metrics
