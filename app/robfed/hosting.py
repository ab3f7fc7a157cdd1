"""Puts a coordinator together from parts that may not import each other."""

from collections.abc import Sequence

from threadpoolctl import threadpool_limits

from robfed_client.shard import Shard
from robfed_client.site import Site
from robfed_common.data.records import Records
from robfed_common.errors import InputError
from robfed_common.terms import Terms
from robfed_server.cohort import Transport
from robfed_server.coordinator import Coordinator
from robfed_server.defense.reference import Reference
from robfed_server.desk import Desk
from robfed_server.folder import RunFolder
from robfed_server.kit import CoordinatorKit
from robfed_server.observer import Observer
from robfed_server.transport.listener import GrpcTransport


def host(
    kit: CoordinatorKit, transport: Transport, folder: RunFolder, observers: Sequence[Observer]
) -> None:
    coordinator = Coordinator(kit, transport, folder, _reference_from, observers)
    if isinstance(transport, GrpcTransport):
        transport.service.desk = Desk(coordinator)
    # More threads would change the order of sums, and with it the last bits of the model.
    try:
        with threadpool_limits(1):
            coordinator.run()
    finally:
        if kit.settings.plan.output.report and (folder.path / "summary.json").exists():
            _report(folder)


def _report(folder: RunFolder) -> None:
    """The run's outcome stands, whether or not its page can be written."""
    from robfed.report import write_report

    try:
        write_report([folder.path])
    except InputError as error:
        folder.event("warning", None, f"No report was written. {error}")


def _reference_from(records: Records, terms: Terms) -> Reference:
    """The reference rows answer as one more site would. They are clean, so their x stays put."""
    site = Site.of(Shard(records, records), terms)
    state = site.initial_state()
    return lambda request: site.answer(request, state)[0]
