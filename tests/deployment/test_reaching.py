"""A coordinator that cannot be reached is explained. Every peer here is on loopback."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import pytest

from robfed.config.loading import load_config
from robfed.deployment import authority
from robfed.deployment.console import Console
from robfed_common.errors import InputError, RunError
from robfed_common.wire.settings import NetworkSettings
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.run.admin import AdminApi
from support.federation import command, sites, write_table
from support.harness import LOOPBACK, PATIENCE, AtRound, Federation, events, finish, in_thread, tiny

EXPIRED = {"VALIDITY": timedelta(hours=-1)}
EARLY = {"CLOCK_SLACK": timedelta(hours=-1)}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def federation(tmp_path):
    config = load_config(sites("north") | {"network": {"reconnect_wait": 0.01}})
    return Federation(config, tmp_path)


def complaints(federation, *options):
    """Of `join` and of `status`."""
    kit, rows = federation.kit("north"), write_table(federation.kits / "rows.csv", 0)
    for words in (("join", kit, "--data", rows), ("status", kit)):
        with pytest.raises((InputError, RunError)) as failure:
            command(*words, *options)
        yield str(failure.value)


def issuer(federation, monkeypatch, dates):
    for name, value in dates.items():
        monkeypatch.setattr(authority, name, value)
    return authority.Authority.load(federation.kits / "authority")


@pytest.mark.parametrize(("dates", "cause"), [(EXPIRED, "expired on"), (EARLY, "not valid until")])
def test_a_kits_own_certificate_is_held_against_the_clock(federation, monkeypatch, dates, cause):
    signer = issuer(federation, monkeypatch, dates)
    signer.issue_client("north").save(federation.kit("north"))
    signer.issue_coordinator([LOOPBACK]).save(federation.home)
    assert all(cause in complaint for complaint in complaints(federation))
    assert cause in str(federation.serve().exception(PATIENCE))


@pytest.mark.parametrize(("dates", "cause"), [(EXPIRED, "has expired,"), (EARLY, "not valid yet")])
def test_so_is_the_coordinators(federation, monkeypatch, dates, cause):
    identity = issuer(federation, monkeypatch, dates).issue_coordinator([LOOPBACK])
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_secure_port(f"{LOOPBACK}:{federation.port}", identity.for_server())
    server.start()
    try:
        assert all(cause in complaint for complaint in complaints(federation))
    finally:
        server.stop(0)


def test_a_failed_look_up_is_named():
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind((LOOPBACK, 0))

        def deny_all():
            while True:
                query, asker = resolver.recvfrom(512)
                resolver.sendto(query[:2] + b"\x81\x83" + query[4:], asker)  # NXDOMAIN

        in_thread(deny_all)
        target = f"dns://{LOOPBACK}:{resolver.getsockname()[1]}/fl.test:7443"
        with pytest.raises(RunError, match=r"fl\.test could not be looked up"):
            Console(target, None, NetworkSettings(), None).status()


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_a_proxy_that_is_not_used_is_pointed_out(federation, monkeypatch, variable):
    assert not any("proxy" in complaint for complaint in complaints(federation))
    monkeypatch.setenv(variable, f"http://me:secret@{LOOPBACK}:{federation.port}")
    for complaint in complaints(federation):
        assert variable in complaint
        assert "use_proxy = true" in complaint
        assert "secret" not in complaint


def use_proxy(federation):
    settings = federation.kit("north") / "client.toml"
    settings.write_text(settings.read_text().replace("use_proxy = false", "use_proxy = true"))


@pytest.mark.parametrize("start", ["https://", "socks5://", "http://me:se%40cret@", "http://a b@"])
def test_a_proxy_that_grpc_would_pass_by_is_refused(federation, monkeypatch, start):
    use_proxy(federation)
    monkeypatch.setenv("https_proxy", f"{start}{LOOPBACK}:{federation.port}")
    for complaint in complaints(federation):
        assert "https_proxy is not an address that gRPC can use" in complaint
        assert "cret" not in complaint


@pytest.mark.parametrize(("variable", "start"), [("https_proxy", "http://"), ("HTTPS_PROXY", "")])
def test_a_proxy_that_refuses_is_named(federation, monkeypatch, variable, start):
    use_proxy(federation)
    monkeypatch.setenv("grpc_proxy", "")  # which alone would make gRPC dial directly
    with socket.create_server((LOOPBACK, 0)) as proxy:

        def refuse_all():
            while True:
                with proxy.accept()[0] as caller:
                    caller.recv(4096)
                    caller.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

        in_thread(refuse_all)
        monkeypatch.setenv(variable, f"{start}{LOOPBACK}:{proxy.getsockname()[1]}")
        assert all(f"{variable} answered 403" in each for each in complaints(federation))


@pytest.mark.slow
def test_a_site_with_a_short_keepalive_stays_connected(tmp_path):
    federation = Federation(tiny(tmp_path, "clients.count=1", "rounds=2"), tmp_path)
    settings = federation.kit("client-01") / "client.toml"
    settings.write_text(settings.read_text().replace("keepalive = 10.0", "keepalive = 0.1"))
    idling = AtRound({1: lambda: time.sleep(4)})  # gRPC hangs up at the third early ping
    finish(federation.serve(observers=[idling]), federation.join("client-01"))
    assert [event["reason"] for event in events(federation.out, "left")] == ["the run is over"]


def test_a_member_is_not_told_that_it_is_suspected(tmp_path, monkeypatch):
    federation, seen = Federation(tiny(tmp_path, "clients.count=1", "rounds=1"), tmp_path), {}

    def ask():
        for status in ("suspected", "different", "lost", "excluded"):
            member = pb.MemberStatus(name="client-01", status=status, reason="why")
            monkeypatch.setattr(AdminApi, "status", lambda *_, m=member: pb.Status(clients=[m]))
            kits = (federation.home, federation.kit("client-01"))
            views = (Console.open(kit, None, insecure=False).status().clients[0] for kit in kits)
            seen[status] = [f"{view.status} {view.reason}" for view in views]

    finish(federation.serve(observers=[AtRound({1: ask})]), federation.join("client-01"))
    assert seen == {
        "suspected": ["suspected why", "ok "],
        "different": ["different why", "ok "],
        "lost": ["lost why", "lost why"],
        "excluded": ["excluded why", "excluded why"],
    }
