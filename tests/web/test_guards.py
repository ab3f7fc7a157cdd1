"""A page answers only its own address, with its secret."""

import socket
from urllib.parse import urlsplit

import psutil
import pytest

from robfed.web.coordinator import CoordinatorPage
from robfed.web.server import kept_secret, serving
from robfed.web.site import site_app
from robfed_client.site.station import Launch, Station
from robfed_common.errors import InputError, RunError
from support.browsing import get


@pytest.fixture(params=["coordinator", "site"])
def app(request, tmp_path):
    is_site = request.param == "site"
    return site_app(Station(tmp_path, Launch(tmp_path))) if is_site else CoordinatorPage().app


def test_every_route_needs_the_secret_and_the_page_s_own_host_and_origin(app):
    with serving(app, "0") as address:
        parts, secret = urlsplit(address), app.config["PAGE_SECRET"]
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert [each.ip for each in listening if each.port == parts.port] == ["127.0.0.1"]
        assert get(address, Host="localhost:9", Origin="http://localhost:9")[0] == 200  # a tunnel
        values = {"name": "a", "number": 1, "run": "a", "role": "kit"}
        for rule in app.url_map.iter_rules():
            path = rule.build({key: values[key] for key in rule.arguments})[1]
            bare, method = f"http://{parts.netloc}{path}", max(rule.methods - {"HEAD", "OPTIONS"})
            whole = f"{bare}?secret={secret}"
            for status, text in (
                get(bare, method),
                get(whole[:-1], method),
                get(f"{bare}?secret=%ff", method),
                get(whole, method, Host="example.org"),
                get(whole, method, Host="127.0.0.1.example.org"),
                get(whole, method, Host="[bad"),
                get(whole, method, Origin="http://example.org"),
                get(whole, method, Origin="http://127.0.0.1:1"),
                get(whole, method, Origin="null"),
            ):
                assert (status, secret in text) == (403, False), rule
        assert get(f"http://{parts.netloc}/absent")[0] == 403
    socket.create_server((parts.hostname, parts.port)).close()  # the port is free again


def test_a_request_that_breaks_the_guard_is_not_shown_the_secret(app):
    response = app.test_client().get("/", environ_overrides={"QUERY_STRING": "secret=\xff"})
    assert (response.status_code, app.config["PAGE_SECRET"] in response.text) == (403, False)


def test_a_kept_secret_is_private_and_stays(tmp_path):
    assert len(kept_secret(tmp_path)) > 40
    assert kept_secret(tmp_path) == kept_secret(tmp_path)
    assert (tmp_path / "page.secret").stat().st_mode & 0o077 == 0


def test_a_port_that_is_busy_or_no_port_is_named(app):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = str(squatter.getsockname()[1])
        with pytest.raises(RunError, match=f"page on {port}: Address already in use"):
            serving(app, port).__enter__()
    with pytest.raises(InputError, match="Cannot read"):
        serving(app, "eighty").__enter__()
