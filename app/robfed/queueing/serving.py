"""`robfed serve --stay`: one listener, for every plan that is submitted."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from robfed.deployment.monitoring import exporting
from robfed.queueing import jobs
from robfed.queueing.desk import QueueDesk
from robfed.report.page import environment
from robfed_common.wire.addresses import address, default_bind
from robfed_common.wire.identity import load_identity
from robfed_server.kit import read_settings
from robfed_server.transport.listener import Listener

log = logging.getLogger("robfed")


def serve_queue(
    home: Path,
    out: Path,
    *,
    bind: str | None = None,
    metrics: str | None = None,
    web: str | None = None,
) -> NoReturn:
    """Runs the plans in the queue in `out`, and waits for more, until it is interrupted."""
    settings = read_settings(home)
    bind = bind or default_bind(settings.host)
    listener = Listener(home, settings.plan.network, load_identity(home), bind)
    environment().get_template("report/page.html")  # now, so that the first plan need not wait
    with ExitStack() as stack:
        desk = QueueDesk(home, stack.enter_context(jobs.opened(out)), listener)
        listener.service.desk = desk
        if metrics:
            stack.enter_context(exporting(listener.service, metrics))
        stack.enter_context(listener)
        log.info(
            "Listening on %s (mutual TLS) for %d members, who dial %s and join with --stay.\n"
            "Send it plans with `robfed queue submit %s PLAN`.",
            address(bind, listener.port),
            len(listener.members()),
            settings.host,
            home,
        )
        if not web:
            desk.work()
        from robfed.web.coordinator import CoordinatorPage
        from robfed.web.server import kept_secret

        page = CoordinatorPage(home, listener, desk, kept_secret(out / jobs.QUEUE_FOLDER))
        stack.enter_context(page.shown(web))
        desk.work([page.watch])
