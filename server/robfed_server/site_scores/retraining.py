"""Trains again from the start without one site, and leaves the run itself as it is."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, cast

from robfed_common.arrays import Arrays
from robfed_common.errors import RunError
from robfed_common.tasks.operations import Restart
from robfed_server.run.driver import Driver
from robfed_server.run.folder import RunFolder
from robfed_server.run.resources import Resources
from robfed_server.transport.base import Transport


def retrain(original: Driver[Any], left_out: str) -> tuple[Arrays, list[str]]:
    """Returns the model without one site and what went amiss, or raises `RunError`."""
    run, context = original.run, original.context
    others = _without(run, left_out)
    exchanges, driver = others.collector.exchanges, original.without(others, left_out)
    others.collector.collect(Restart(), context.dimensions)
    state = driver.start()
    for exchanges.round in range(1, run.plan.rounds + 1):
        state = driver.advance(state)
        if state.converged:
            break
    remarks = [
        f"{name} was excluded from this training: {record.exclusion}."
        for name, record in others.registry.records.items()
        if record.exclusion and not run.registry.records.get(name, record).exclusion
    ]
    if short := others.collector.screening.short:
        remarks.append(f"{short} exchanges of this training closed without some member.")
    if state.converged and (fault := driver.fault(state)):
        remarks.append(fault)
    return driver.model(state), remarks


def _without(run: Resources, site: str) -> Resources:
    """Returns the run's resources without one site, and with a registry of their own.

    The site may be honest, so the other sites must still withstand all the liars.
    """
    defense = run.plan.defense
    trusted = tuple(name for name in defense.trusted if name != site)
    has_reference = trusted or run.kit.reference is not None
    if defense.trusted and not has_reference and run.registry.remaining_byzantine:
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
        """Drops the event, which would otherwise read as a verdict of the main run."""
