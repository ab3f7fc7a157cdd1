"""Runs a coordinator, for `run` and for `serve`, and then writes its report."""

from collections.abc import Sequence

from robfed.tensorboard import TensorBoard
from robfed_common.errors import InputError
from robfed_common.tasks.threads import thread_limit
from robfed_server.kit import CoordinatorKit
from robfed_server.run.admin import AdminApi
from robfed_server.run.coordinator import Coordinator
from robfed_server.run.folder import RunFolder
from robfed_server.run.handover import final_statuses
from robfed_server.run.observer import Observer
from robfed_server.run.resources import Resources
from robfed_server.transport.base import Transport
from robfed_server.transport.grpc_transport import GrpcTransport


def host(
    kit: CoordinatorKit, transport: Transport, folder: RunFolder, observers: Sequence[Observer]
) -> None:
    """Runs a coordinator on one thread of arithmetic, and writes its report however it ends."""
    if kit.settings.plan.output.tensorboard:
        observers = [*observers, TensorBoard(folder.path)]
    coordinator = Coordinator(Resources(kit, transport, folder), observers)
    admin = AdminApi(coordinator)
    if isinstance(transport, GrpcTransport):
        transport.session.admin = admin
    for observer in observers:
        observer.opened(folder.path, admin)
    try:
        with thread_limit(1, kit.settings.plan.task):
            coordinator.run()
    finally:
        if kit.settings.plan.output.report and (folder.path / "summary.json").exists():
            _report(folder)


def share_report(transport: GrpcTransport, folder: RunFolder) -> None:
    """Has a finished run's pooled results sent to each member that is not excluded."""
    from robfed.site_report.contents import report_for_sites

    readers = {name for name, status in final_statuses(folder).items() if status != "excluded"}
    try:
        transport.share(report_for_sites(folder.path), readers)
    except InputError as error:
        folder.event("warning", None, f"The sites get no report. {error}")


def _report(folder: RunFolder) -> None:
    """Writes the run's report, or logs a warning if it cannot.

    The run's outcome stands either way.
    """
    from robfed.report.writing import write_report

    try:
        write_report([folder.path])
    except InputError as error:
        folder.event("warning", None, f"No report was written. {error}")
