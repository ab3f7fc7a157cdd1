"""`robfed serve`: the coordinator, on its own machine."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from robfed.deployment.monitoring import exporting
from robfed.hosting import host, share_report
from robfed_common.errors import InputError
from robfed_common.wire.addresses import address, default_bind
from robfed_common.wire.identity import load_identity
from robfed_server.kit import ROWS_FOLDER, CoordinatorKit
from robfed_server.run.defense_seed import claim_served
from robfed_server.run.handover import hand_over
from robfed_server.run.observer import Observer
from robfed_server.transport.grpc_transport import GrpcTransport
from robfed_server.transport.listener import Listener
from robfed_server.transport.roster import Roster

log = logging.getLogger("robfed")


class ServedPlan(NamedTuple):
    """An analysis that the coordinator can serve.

    `proposal` is what the sites are offered. A run resumes only with the same `digest`.
    """

    kit: CoordinatorKit
    proposal: str
    digest: str


def own_analysis(home: Path, rounds: int | None = None) -> ServedPlan:
    """Returns the analysis that the kits were provisioned for, with other `rounds` if given."""
    kit = CoordinatorKit.load(home)
    if rounds:
        plan = kit.settings.plan.model_copy(update={"rounds": rounds})
        kit = replace(kit, settings=kit.settings.model_copy(update={"plan": plan}))
    return ServedPlan(kit, "", _digest(home / ROWS_FOLDER))


def serve(
    home: Path,
    out: Path,
    *,
    analysis: ServedPlan | None = None,
    resume: bool = False,
    bind: str | None = None,
    insecure: bool = False,
    metrics: str | None = None,
    web: str | None = None,
    observers: Sequence[Observer] = (),
) -> None:
    """Runs the kit's own plan, unless another `analysis` is given."""
    kit, proposal, digest = analysis or own_analysis(home)
    plan, members = kit.settings.plan, sorted(Roster(home).current())
    identity = None if insecure else load_identity(home)
    bind = bind or default_bind(kit.settings.host)
    if not resume and (
        problem := plan.infeasibility(len(members), has_reference=kit.reference is not None)
    ):
        raise InputError(f"{home} has too few members: {problem}.")

    with claim_served(out.absolute(), kit, resume=resume, rows=digest) as (folder, kit):
        listener = Listener(home, plan.network, identity, bind)
        with ExitStack() as stack:
            if metrics:
                stack.enter_context(exporting(listener.service, metrics))
            stack.enter_context(listener)
            if web:
                from robfed.web.coordinator import CoordinatorPage

                page = CoordinatorPage(home, listener)
                stack.enter_context(page.shown(web))
                observers = [*observers, page.watch]
            transport = stack.enter_context(GrpcTransport(listener, plan, folder, proposal))
            log.info(
                "Listening on %s (%s) for %d members, who dial %s.",
                address(bind, listener.port),
                "PLAIN TEXT: anyone can listen in or join" if insecure else "mutual TLS",
                len(members),
                kit.settings.host,
            )
            if not (was_finished := folder.is_finished()):
                host(kit, transport, folder, observers)
            share_report(transport, folder)
            hand_over(folder, transport, plan.network, to_all=was_finished)


def _digest(rows: Path) -> str:
    """Returns a hash of the kit's rows, so that no run resumes with other ones."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(rows.glob("*.npz"))))).hexdigest()
