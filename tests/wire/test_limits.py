"""What one caller can take of a coordinator, over real sockets."""

import resource
import socket
import ssl
import threading
import time

import grpc
import pytest

from robfed_common.errors import InputError, RunError
from robfed_common.wire import channel as wire
from robfed_common.wire.settings import NetworkSettings
from robfed_server.transport import limits
from robfed_server.transport.limits import BURST_CALLS, WAITING_CALLS, Throttle, connection_limit
from support.harness import (
    FEDSGD,
    LOOPBACK,
    PATIENCE,
    AtRound,
    Federation,
    events,
    finish,
    in_thread,
    lines,
    summary,
    tiny,
    wait_for,
)
from support.rogue import ROGUE, Rogue


def test_a_member_gets_a_burst_then_turns_then_refusals_and_others_lose_nothing():
    throttle = Throttle(8)
    delays = [throttle.delay("a", 100) for _ in range(BURST_CALLS + WAITING_CALLS + 50)]
    turns = [(at + 1) / 8 for at in range(WAITING_CALLS)]
    assert delays == [0] * BURST_CALLS + turns + [None] * 50
    assert throttle.delay("b", 100) == 0
    assert throttle.delay("a", 100 + turns[-1] + 1 / 8) == 0  # refusals booked nothing


def test_a_member_that_reconnects_in_a_loop_does_not_starve_the_rest(tmp_path, monkeypatch):
    """The others join while it loops. It has more loops than may wait, so is refused too."""
    monkeypatch.setattr(limits, "WAITING_CALLS", 2)
    network = "network.quorum=2", "network.join_wait=0.1", "network.deadline=0.05"
    config = tiny(tmp_path, *FEDSGD, "clients.count=3", *network, "rounds=3")
    federation, stop, served = Federation(config, tmp_path), threading.Event(), []
    rogue = Rogue(federation)

    def reconnect():
        while not stop.is_set():
            with rogue.channel() as channel:
                method = channel.stream_stream(f"/{wire.SERVICE}/Join")
                stream = method(iter([rogue.hello]), timeout=PATIENCE)
                is_in = wire.ADMITTED in dict(stream.initial_metadata())
                if is_in or stream.code() == grpc.StatusCode.ALREADY_EXISTS:
                    served.append(time.monotonic())

    began, coordinator = time.monotonic(), federation.serve(observers=[AtRound({3: stop.set})])
    floods = [in_thread(reconnect) for _ in range(6)]
    try:
        wait_for(lambda: len(served) > BURST_CALLS + 3)
        finish(federation.join("client-02"), federation.join("client-03"), coordinator)
    finally:
        stop.set()
    finish(*floods)

    assert len(served) <= BURST_CALLS + config.network.calls_per_second * (served[-1] - began)
    refusals = [event for event in events(federation.out, "refused") if "often" in event["reason"]]
    assert {event["client"] for event in refusals} == {ROGUE}
    heard = [set(line["shares"]) for line in lines(federation.out / "influence.jsonl")]
    assert heard == [{"client-02", "client-03"}] * 3


def is_closed(connection, seconds):
    """Whether the other end hangs up in that time."""
    connection.settimeout(seconds)
    try:
        while connection.recv(4096):
            pass
    except TimeoutError:
        return False
    except OSError:
        pass
    return True


def test_connections_are_capped_and_those_that_stall_or_idle_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "HANDSHAKE_SECONDS", 1)
    monkeypatch.setattr(wire, "IDLE_SECONDS", 0.2)
    config = tiny(tmp_path, *FEDSGD, "clients.count=2", "rounds=2", "network.max_connections=4")
    federation = Federation(config, tmp_path)
    where, home = (LOOPBACK, federation.port), federation.kit("client-02")
    running = [federation.serve()]
    wait_for((federation.out / "config.toml").exists)
    running.append(federation.join("client-01"))
    wait_for(lambda: events(federation.out, "joined"))

    stalled = [socket.create_connection(where) for _ in range(3)]
    with socket.create_connection(where) as one_too_many:
        assert is_closed(one_too_many, 0.5)
    assert not any(is_closed(each, 0.001) for each in stalled)
    for each in stalled:
        with each:
            assert is_closed(each, PATIENCE)

    for _ in range(20):  # no failed handshake may keep its place
        with socket.create_connection(where) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert is_closed(stranger, PATIENCE)

    tls = ssl.create_default_context(cafile=home / "ca.pem")
    tls.load_cert_chain(home / "cert.pem", home / "key.pem")
    tls.set_alpn_protocols(["h2"])
    with tls.wrap_socket(socket.create_connection(where), server_hostname=LOOPBACK) as idle:
        idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))
        assert is_closed(idle, 8)  # before a ping could go unanswered

    finish(*running, federation.join("client-02"))
    assert summary(federation.out)["short_exchanges"] == 0
    assert len(events(federation.out, "joined")) == 2  # the first member's stream never broke


def test_the_limit_on_open_files_is_raised_and_what_cannot_fit_is_refused(monkeypatch):
    allowed = [1024, 12_000]
    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(allowed))
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: allowed.__setitem__(0, new[0]))
    assert connection_limit(NetworkSettings(), 100) == 1224
    assert allowed[0] == 1224 + limits.RESERVED_FILES
    assert connection_limit(NetworkSettings(), 10_000) == 12_000 - limits.RESERVED_FILES
    with pytest.raises(RunError, match="12,000 members need over 12,128 open files"):
        connection_limit(NetworkSettings(), 12_000)
    with pytest.raises(InputError, match="leaves no room"):
        connection_limit(NetworkSettings(max_connections=5), 5)
