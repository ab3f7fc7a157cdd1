"""Trains again from the start without one site, and leaves the run itself as it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from robfed_common.arrays import is_usable
from robfed_common.tasks.context import RunContext
from robfed_common.errors import DivergedError, RunError
from robfed_common.site_scores.operations import Restart
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.assembly import assemble
from robfed_server.run.folder import RunFolder
from robfed_server.run.resources import Resources
from robfed_server.transport.base import Transport


def retrain(run: Resources, context: RunContext, left_out: str) -> tuple[State, list[str]]:
    """The last state, and what went amiss on the way. Raises `RunError` if there is no model."""
    others = _without(run, left_out)
    exchanges, algorithm = others.collector.exchanges, assemble(others, context).algorithm
    others.collector.collect(Restart(), context.dimensions)
    state = algorithm.start(context.initial_model(), context.initial_outer())
    for exchanges.round in range(1, run.plan.rounds + 1):
        state = next_state(algorithm, state)
        if state.converged:
            break
    remarks = [
        f"{name} was excluded from this training: {record.exclusion}."
        for name, record in others.registry.records.items()
        if record.exclusion and not run.registry.records.get(name, record).exclusion
    ]
    if short := others.collector.screening.short:
        remarks.append(f"{short} exchanges of this training closed without some member.")
    if state.converged and (fault := algorithm.fault(state)):
        remarks.append(fault)
    return state, remarks


def next_state(algorithm: Algorithm[Any, State], state: State) -> State:
    with np.errstate(over="ignore", invalid="ignore"):
        state = algorithm.step(state)
    if not (is_usable(state.model) and is_usable(state.outer)):
        raise DivergedError("the model is no longer finite")
    return state


def _without(run: Resources, site: str) -> Resources:
    """With a registry of its own. The site may be honest, so all the liars must be withstood."""
    defense = run.plan.defense
    trusted = tuple(name for name in defense.trusted if name != site)
    if defense.trusted and not trusted and run.registry.remaining_byzantine:
        raise RunError("the defence rests on it, as the only trusted site")
    changes = {"trusted": trusted, "max_byzantine": run.registry.max_byzantine}
    plan = run.plan.model_copy(update={"defense": defense.model_copy(update=changes)})
    others = Resources(
        replace(run.kit, settings=run.kit.settings.model_copy(update={"plan": plan})),
        cast(Transport, _Others(run.transport, site)),
        _QuietFolder(run.folder.path, run.folder.run),
    )
    others.registry.restore({k: record for k, record in run.registry.save().items() if k != site})
    others.collector.exchanges = run.collector.exchanges  # clients go by one series of numbers
    cohort = others.collector.selection.select()
    if len(cohort.names) < cohort.quorum:  # or the transport would wait for them in vain
        raise RunError(f"{len(cohort.names)} sites are left, and the defence needs {cohort.quorum}")
    return others


@dataclass(frozen=True)
class _Others:
    """A transport with one member fewer."""

    transport: Transport
    left_out: str

    def members(self) -> Collection[str]:
        return {name for name in self.transport.members() if name != self.left_out}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)


class _QuietFolder(RunFolder):
    def event(self, kind: str, client: str | None, reason: str) -> None:
        """It would read as a verdict of the run's."""
