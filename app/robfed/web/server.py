"""Serves a page on loopback, to whoever has the secret in its address and to nobody else."""

import hmac
import logging
import re
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import flask
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from robfed.report.page import environment
from robfed_common.errors import RobfedError, RunError, explain
from robfed_common.files.storage import write_secret
from robfed_common.wire.addresses import EVERY_INTERFACE, address, checked_address

LOOPBACK = "127.0.0.1"
SECRET_FILE = "page.secret"
MAX_REQUEST_BYTES = 2**22

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_WHOLE_ADDRESS = "Open the whole address that robfed printed, with its secret."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def kept_secret(folder: Path) -> str:
    """Returns the secret stored in `folder`, so that a page keeps its address across restarts."""
    file = folder / SECRET_FILE
    if not (file.exists() and file.stat().st_size):
        write_secret(file, secrets.token_urlsafe(32).encode())
    return file.read_text()


def new_app(secret: str | None = None) -> flask.Flask:
    """Returns an application that has the guards and no pages yet.

    The secret travels in every link. A cookie would go to every other server on this machine too.
    """
    app, secret = flask.Flask(__name__, static_folder=None), secret or secrets.token_urlsafe(32)
    app.config |= {"PAGE_SECRET": secret, "NOTICES": [], "MAX_FORM_PARTS": None}

    @app.before_request
    def guard() -> Response | None:
        request = flask.request
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        # Another name that leads here is how a web page elsewhere would reach this one.
        if not _LOOPBACK_HOST.fullmatch(host) or origin not in (None, f"http://{host}"):
            return _refusal("This page answers only itself, at 127.0.0.1 or localhost.")
        if not hmac.compare_digest(request.args.get("secret", "").encode(), secret.encode()):
            return _refusal(_WHOLE_ADDRESS)
        flask.g.is_admitted = True
        return None

    @app.url_defaults
    def add_secret(_: str, values: dict[str, Any]) -> None:
        values["secret"] = secret

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(RobfedError)
    @app.errorhandler(OSError)
    @app.errorhandler(HTTPException)
    def explain_failure(error: Exception) -> Response | tuple[str, int]:
        if "is_admitted" not in flask.g:  # the guard itself has failed, and a page has the secret
            return _refusal(_WHOLE_ADDRESS)
        if isinstance(error, HTTPException):
            return render("web/failure.html", message=error.description), error.code or 400
        return render("web/failure.html", message=str(explain(error))), 400

    @app.get("/live.js")
    def script() -> Response:
        return Response((files(__package__) / "live.js").read_bytes(), mimetype="text/javascript")

    return app


def render(template: str, **values: object) -> str:
    """Fills a template in the report's environment, in which every value stays text."""
    config = flask.current_app.config
    notices: list[str] = []
    if not is_refresh():
        notices, config["NOTICES"] = config["NOTICES"], []
    shared = {"url": flask.url_for, "secret": config["PAGE_SECRET"], "notices": notices}
    return environment().get_template(template).render(shared | values)


def is_refresh() -> bool:
    """Returns whether an open page made this request by itself, to stay up to date."""
    return "Robfed-Refresh" in flask.request.headers


def done(notice: str, endpoint: str = "home") -> Response:
    """Ends an action: goes to a page, which shows the notice once."""
    flask.current_app.config["NOTICES"].append(notice)
    return flask.redirect(flask.url_for(endpoint), 303)


def uploaded(field: str) -> bytes:
    return flask.request.files[field].stream.read()


@contextmanager
def serving(app: flask.Flask, where: str) -> Iterator[str]:
    """Serves the application while the context lasts, and prints and provides its address.

    `where` is a port, 0 for any that is free, or HOST:PORT for the inside of a container.
    """
    host, _, port = where.rpartition(":")
    host = host.strip("[]") or LOOPBACK
    if port != "0":
        checked_address(address(host, port))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise RunError(f"Cannot serve the page on {where}: {reason}. Try --web 0.") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every short wait
    sockets: dict[int, Any] = {}
    server = create_server(
        app, sockets, sockets=[listening], max_request_body_size=MAX_REQUEST_BYTES
    )
    thread = threading.Thread(target=server.run, name="page", daemon=True)
    thread.start()
    place = address(LOOPBACK if host == EVERY_INTERFACE else host, listening.getsockname()[1])
    link = f"http://{place}/?secret={app.config['PAGE_SECRET']}"
    print(f"The page is at {link}", file=sys.stderr, flush=True)
    try:
        yield link
    finally:
        # The server's own thread must close its sockets. It ends when none is left.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
        thread.join(2)
        server.task_dispatcher.shutdown(timeout=1)


def _refusal(reason: str) -> Response:
    return Response(f"{reason}\n", 403, mimetype="text/plain")
