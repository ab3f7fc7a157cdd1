"""`robfed serve`: the coordinator, on its own machine."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from robfed.deployment.addresses import default_bind
from robfed.deployment.monitoring import exporting
from robfed.hosting import host
from robfed_common.errors import InputError
from robfed_common.wire.channel import Identity, address
from robfed_server.kit import ROWS_FOLDER, CoordinatorKit
from robfed_server.run.folder import claim
from robfed_server.run.observer import Observer
from robfed_server.transport.base import QuorumLostError
from robfed_server.transport.grpc_transport import GrpcTransport
from robfed_server.transport.roster import Roster

log = logging.getLogger("robfed")

# A finished run, resumed, listens this long for clients that never heard of its end.
LAST_CALL_SECONDS = 15.0


def serve(
    home: Path,
    out: Path,
    *,
    resume: bool = False,
    bind: str | None = None,
    insecure: bool = False,
    metrics: str | None = None,
    observers: Sequence[Observer] = (),
) -> None:
    kit = CoordinatorKit.load(home)
    plan, members = kit.settings.plan, sorted(Roster(home).current())
    identity = None if insecure else Identity.load(home)
    bind = bind or default_bind(kit.settings.host)
    if not resume and (
        problem := plan.infeasibility(len(members), has_reference=kit.reference is not None)
    ):
        raise InputError(f"{home} has too few members: {problem}.")

    with claim(out.absolute(), plan, resume=resume, rows=[_digest(home / ROWS_FOLDER)]) as folder:
        if folder.is_finished():
            brief = {"join_wait": LAST_CALL_SECONDS, "quorum_wait": 0}
            plan = plan.model_copy(update={"network": plan.network.model_copy(update=brief)})
        transport = GrpcTransport(home, plan, identity, bind, folder.event)
        with exporting(transport.service, metrics) if metrics else nullcontext(), transport:
            log.info(
                "Listening on %s (%s) for %d members, who dial %s.",
                address(bind, transport.port),
                "PLAIN TEXT: anyone can listen in or join" if insecure else "mutual TLS",
                len(members),
                kit.settings.host,
            )
            if folder.is_finished():
                with suppress(QuorumLostError):
                    transport.gather(members, 0)
            else:
                host(kit, transport, folder, observers)


def _digest(rows: Path) -> str:
    """So that a run is not resumed with other test or reference rows."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(rows.glob("*.npz"))))).hexdigest()
