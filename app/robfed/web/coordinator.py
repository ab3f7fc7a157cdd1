"""The coordinator's page, for `run`, `serve` and `serve --stay`."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import flask
from werkzeug.wrappers import Response

from robfed.deployment import membership
from robfed.deployment.record import is_federation
from robfed.queueing.desk import QueueDesk
from robfed.report import charts
from robfed.report.page import TITLES
from robfed.web.roll import client_roll
from robfed.web.server import done, is_refresh, new_app, render, serving, uploaded
from robfed.web.watch import Watch
from robfed_client.site.invitation import SigningRequest
from robfed_common.errors import InputError
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.listener import Listener

LISTED_RUNS = 20
# A page that was refreshed this lately is open, and gets as long to fetch the report at the end.
OPEN_SECONDS = 4


class CoordinatorPage:
    """The page of one process. Its `watch` must be among the observers of each run.

    A deployed coordinator has a kit in `home` and a `listener`, and one that stays has a `desk`.
    """

    def __init__(
        self,
        home: Path | None = None,
        listener: Listener | None = None,
        desk: QueueDesk | None = None,
        secret: str | None = None,
    ) -> None:
        self.watch, self.app = Watch(), new_app(secret)
        self._home, self._listener, self._desk = home, listener, desk
        folder = home.resolve().parent if home and home.resolve().name == "coordinator" else None
        self._federation = folder if folder and is_federation(folder) else None
        self._refreshed_at, self._is_closing = -float("inf"), False
        self._has_seen_the_end = threading.Event()
        get, post = self.app.get, self.app.post
        get("/", endpoint="home")(self._overview)
        get("/report", endpoint="report")(self._report)
        post("/clients/<name>/readmit", endpoint="readmit")(self._readmit)
        if desk:
            post("/runs/<int:number>/cancel", endpoint="cancel")(self._cancel)
            post("/runs/<int:number>/resume", endpoint="resume")(self._resume)
        if home:
            self.app.route("/clients/<name>/revoke", methods=["GET", "POST"], endpoint="revoke")(
                self._revoke
            )
        if self._federation:
            post("/requests", endpoint="approve")(self._approve)
            get("/clients/<name>/cert.pem", endpoint="certificate")(self._certificate)

    @contextmanager
    def shown(self, where: str) -> Iterator[None]:
        """Serves the page. At the end of a single run, a page that is open moves to the report."""
        with serving(self.app, where):
            try:
                yield
            finally:
                self._is_closing = self._desk is None
                if self._is_closing and time.monotonic() - self._refreshed_at < OPEN_SECONDS:
                    self._has_seen_the_end.wait(OPEN_SECONDS)

    def _overview(self) -> str:
        run, listener, asked = self.watch.run, self._listener, flask.request.args
        members = listener.members() if listener else {}
        presence = listener.service.presence if listener else lambda _: ""
        search, page = asked.get("search", ""), asked.get("page", 1, int)
        jobs = self._desk.runs()[::-1] if self._desk else []
        report = self._report_file(None)
        is_closing, has_report = self._is_closing, bool(report and report.exists())
        if is_refresh():
            self._refreshed_at = time.monotonic()
            if is_closing and not has_report:
                self._has_seen_the_end.set()
        listed = len(jobs) if "all" in asked else LISTED_RUNS
        return render(
            "web/coordinator.html",
            home=self._home,
            stays=self._desk is not None,
            run=run,
            status=run.admin.progress() if run else None,
            is_live=not is_closing and (not self._desk or any(j.state == "running" for j in jobs)),
            is_closing=is_closing,
            has_report=has_report,
            jobs=[job for at, job in enumerate(jobs) if at < listed or job.state in _PENDING],
            job_count=len(jobs),
            has_report_of=self._has_report,
            roll=client_roll(run, members, presence, search, page),
            search=search,
            federation=self._federation,
            invited=membership.invited(self._federation, members) if self._federation else [],
            approved=asked.get("approved") if asked.get("approved") in members else None,
            # What the report's macro for curves reads.
            charts=run.charts() if run else [],
            runs=[run],
            baselines={},
            titles=TITLES,
            size=charts,
        )

    def _has_report(self, job: pb.QueuedRun) -> bool:
        file = self._report_file(job.number) if job.folder else None  # an unreadable job has none
        return file is not None and file.exists()

    def _report_file(self, number: int | None) -> Path | None:
        if self._desk and number:
            return self._desk.folder(number) / "report.html"
        return self.watch.run.folder / "report.html" if self.watch.run else None

    def _report(self) -> Response:
        file = self._report_file(flask.request.args.get("run", type=int))
        if file is None or not file.exists():
            raise InputError("That run has no report. One is written when a run ends.")
        response = Response(file.read_bytes(), mimetype="text/html")
        if self._is_closing:  # the server needs a moment to send it
            threading.Timer(0.5, self._has_seen_the_end.set).start()
        return response

    def _cancel(self, number: int) -> Response:
        assert self._desk is not None
        self._desk.cancel(number)
        return done(f"Run {number} is cancelled.")

    def _resume(self, number: int) -> Response:
        assert self._desk is not None
        self._desk.resume(number)
        return done(f"Run {number} is in the queue again.")

    def _readmit(self, name: str) -> Response:
        if not (self.watch.run and self.watch.run.admin.readmit(name)):
            raise InputError(f"No client named {name} is excluded.")
        return done(f"{name} takes part again from the next round.")

    def _revoke(self, name: str) -> Response | str:
        assert self._home is not None
        if flask.request.method == "GET":
            return render(
                "web/confirm.html",
                question=f"Revoke {name}?",
                consequence="It is disconnected, and its certificate is never accepted again. "
                "To come back, it needs a new kit or invitation from `robfed member add`.",
                verb="Revoke",
                target=flask.url_for("revoke", name=name),
            )
        problem = membership.revoke_member(self._federation or self._home, name)
        return done(
            f"Revoked {name}. Send the sites revoked.toml from the coordinator's kit, for theirs."
            + ("" if self._federation else " Revoke it in the provisioned folder too.")
            + (f" Too few members are left to go on: {problem}." if problem else "")
        )

    def _approve(self) -> Response:
        assert self._federation is not None
        request = SigningRequest.read(uploaded("request"))
        membership.approve_request(self._federation, request, flask.request.form["fingerprint"])
        return flask.redirect(flask.url_for("home", approved=request.name), 303)

    def _certificate(self, name: str) -> Response:
        assert self._federation is not None
        if not (self._listener and name in self._listener.members()):
            raise InputError(f"{name} is not a member.")
        return flask.send_file(self._federation / "clients" / name / "cert.pem", as_attachment=True)


_PENDING = ("queued", "running")
