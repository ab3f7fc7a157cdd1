"""A site's page, for `robfed site` and `join --web`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import flask
from filelock import FileLock, Timeout
from werkzeug.wrappers import Response

from robfed.site_report.showing import read_report, sections
from robfed.web.server import done, kept_secret, new_app, render, serving, uploaded
from robfed.web.site_settings import SettingsPages
from robfed_client.kit import read_settings
from robfed_client.site import history, invitation, joining
from robfed_client.site.results import REPORT_FILE
from robfed_client.site.sent import sent_by_run
from robfed_client.site.setup import RUNS_FOLDER
from robfed_client.site.station import Launch, Station
from robfed_client.site.wording import in_plain_words
from robfed_common.errors import InputError, RobfedError
from robfed_common.wire.allocator import recycle_memory

LISTED_RUNS = 20


@contextmanager
def opened_station(folder: Path, launch: Launch) -> Iterator[Station]:
    """Opens or creates a site's folder, and holds it against other processes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout as error:
        raise InputError(
            f"This site is running already, from {folder}. Open the address that it printed."
        ) from error
    with lock:
        yield Station(folder, launch)


def attend(station: Station, where: str) -> NoReturn:
    """Serves the site's page, and runs the site, until it is interrupted."""
    recycle_memory()
    with serving(site_app(station), where):
        station.run()


def site_app(station: Station) -> flask.Flask:
    app, pages = new_app(kept_secret(station.folder)), SitePages(station)
    views: dict[str, Callable[..., Any]] = {
        "/": pages.home,
        "/plan": pages.plan,
        "/sent": pages.sent,
        "/sent.jsonl": pages.sent_log,
        "/runs/<run>": pages.results,
        "/runs/<run>/<name>": pages.result_file,
        "/request.pem": pages.signing_request,
        "/leave": pages.confirm_leaving,
    }
    for rule, view in views.items():
        app.get(rule)(view)
    for view in pages.certificate, pages.connect, pages.pause, pages.leave, pages.decide:
        app.post(f"/{view.__name__}")(view)
    SettingsPages(station).add_to(app)
    return app


class SitePages:
    """The pages on which an operator enrols a site, decides on plans, and sees their results."""

    def __init__(self, station: Station) -> None:
        self._station, self._out = station, station.launch.out

    def home(self) -> str:
        station, kit = self._station, self._station.choices.kit
        name = coordinator = request = budget = trouble = None
        try:
            if kit:
                settings = read_settings(kit)
                name, coordinator = (
                    settings.name,
                    station.launch.coordinator or settings.coordinator,
                )
            if kit and not station.has_certificate:
                pem = (kit / invitation.REQUEST_FILE).read_bytes()
                request = invitation.SigningRequest.read(pem)
            budget = site.setup.budget() if (site := station.site) else None
        except (RobfedError, OSError) as error:  # this page must still offer the way out
            trouble = str(error)
        runs = history.past_runs(self._out)
        listed = runs if "all" in flask.request.args else runs[:LISTED_RUNS]
        return render(
            "web/site_home.html",
            station=station,
            question=station.question,
            name=name,
            coordinator=coordinator,
            request=request,
            budget=budget,
            failure=station.failure or trouble,
            runs=listed,
            run_count=len(runs),
        )

    def plan(self) -> str:
        question = self._station.question
        words = list(in_plain_words(question.review.kit)) if question else []
        return render("web/site_plan.html", station=self._station, question=question, words=words)

    def decide(self) -> Response:
        form = flask.request.form
        self._station.answer(form["run"], form["code"], approves=(yes := form["answer"] == "yes"))
        return done("You approved the plan." if yes else "You declined the plan.")

    def sent(self) -> str:
        titles = {run.run: run.details.get("title") for run in history.past_runs(self._out)}
        runs = sent_by_run(self._out / joining.SENT_FILE)
        return render("web/site_sent.html", station=self._station, runs=runs, titles=titles)

    def sent_log(self) -> Response:
        return flask.send_file((self._out / joining.SENT_FILE).absolute(), as_attachment=True)

    def results(self, run: str) -> str:
        past, folder = self._past_run(run)
        return render(
            "web/site_results.html",
            station=self._station,
            run=past,
            report=sections(read_report(folder)) if (folder / REPORT_FILE).exists() else None,
            folder=folder,
            files=sorted(each.name for each in folder.iterdir() if each.is_file()),
        )

    def result_file(self, run: str, name: str) -> Response:
        return flask.send_from_directory(self._past_run(run)[1], name, as_attachment=True)

    def signing_request(self) -> Response:
        return flask.send_file(self._kit() / invitation.REQUEST_FILE, as_attachment=True)

    def certificate(self) -> Response:
        invitation.install_certificate(self._kit(), uploaded("certificate"))
        self._station.choose()
        return done("The certificate is in place.")

    def connect(self) -> Response:
        self._station.connect()
        return flask.redirect(flask.url_for("home"), 303)

    def pause(self) -> Response:
        self._station.choose(mode="paused")
        return flask.redirect(flask.url_for("home"), 303)

    def confirm_leaving(self) -> str:
        return render(
            "web/confirm.html",
            question="Leave this federation?",
            consequence="The site stops at once and forgets its kit. What it has sent cannot be "
            "taken back. Your policy, the privacy account and the records here are kept.",
            verb="Leave",
            target=flask.url_for("leave"),
        )

    def leave(self) -> Response:
        self._station.leave()
        return done("You have left. Tell the coordinator's operator, who should revoke this site.")

    def _past_run(self, run: str) -> tuple[history.PastRun, Path]:
        past = next((each for each in history.past_runs(self._out) if each.run == run), None)
        folders = (each for each in self._out.glob(f"{RUNS_FOLDER}/*") if each.name.endswith(run))
        if past is None or (folder := next(folders, None)) is None:
            raise InputError("This site has no results of that run.")
        return past, folder.absolute()

    def _kit(self) -> Path:
        if self._station.choices.kit is None:
            raise InputError("Open a kit or an invitation first.")
        return self._station.choices.kit
