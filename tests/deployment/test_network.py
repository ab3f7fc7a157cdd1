"""Each process in a network namespace of its own. Nothing leaves the namespaces made here."""

import secrets
import subprocess
from contextlib import ExitStack

import pytest

from support.federation import CLEANING, PATIENCE, until, weights

pytestmark = pytest.mark.network

SUBNET = "198.51.100"
COORDINATOR = f"{SUBNET}.1"

DROP_EVERYTHING = """
table inet cut {
    chain in { type filter hook input priority 0; policy drop; }
    chain out { type filter hook postrouting priority 0; policy drop; }
}
"""


class Lan:
    """Hosts on a bridge, which is in a namespace too. The first host is at COORDINATOR."""

    def __init__(self, cleanup, folder):
        self._cleanup, self._folder = cleanup, folder
        self._prefix, self._hosts = f"robfed-{secrets.token_hex(3)}", 0
        self._add_namespace("hub")
        self._ip("hub", "link add lan up type bridge")

    def inside(self, host):
        return ["ip", "netns", "exec", f"{self._prefix}-{host}"]

    def add(self, host):
        self._hosts += 1
        self._add_namespace(host)
        peer = f"peer name eth0 netns {self._prefix}-{host}"
        self._ip("hub", f"link add {host} up master lan type veth {peer}")
        self._ip(host, f"address add {SUBNET}.{self._hosts}/24 dev eth0", "link set eth0 up")
        return self.inside(host)

    def cut(self, host):
        subprocess.run(
            [*self.inside(host), "nft", "-f-"], input=DROP_EVERYTHING.encode(), check=True
        )

    def heal(self, host):
        subprocess.run([*self.inside(host), "nft", "delete table inet cut"], check=True)

    def delay(self, host, milliseconds):
        """In each direction. VDE's wirefilter does it, as not every kernel has netem."""
        self._ip(
            "hub",
            "tuntap add near mode tap",
            "tuntap add far mode tap",
            "link add spur up type bridge",
            f"link set {host} master spur",
            "link set near up master spur",
            "link set far up master lan",
        )
        switch = self._folder / "switch"
        self._spawn("vde_switch", "--hub", "--tap", "near", "--sock", switch)
        until((switch / "ctl").exists, "the switch is up")
        self._spawn("wirefilter", "-v", f"{switch}:tap://far", "-d", str(milliseconds))

    def _spawn(self, *line):
        """Both VDE programs end when their standard input does."""
        process = subprocess.Popen([*self.inside("hub"), *line], stdin=subprocess.PIPE)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)

    def _add_namespace(self, host):
        name = f"{self._prefix}-{host}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        self._cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        self._ip(host, "link set lo up")

    def _ip(self, host, *lines):
        for line in lines:
            subprocess.run(["ip", "-n", f"{self._prefix}-{host}", *line.split()], check=True)


@pytest.fixture
def lan(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Lan(cleanup, tmp_path_factory.mktemp("lan"))


def start(provision, lan, *, rounds, clients, **network):
    config = CLEANING | {"rounds": rounds, "clients": clients, "network": network}
    config["algorithm"] = {"kind": "rob-fedbob", "inner_steps": 2}
    federation = provision(config, host=COORDINATOR)
    federation.serve(inside=lan.inside("coordinator"))
    for name in federation.names:
        federation.join(name, inside=lan.add(name))
    return federation


def progress(federation):
    start = len(federation.lines("metrics"))
    until(lambda: len(federation.lines("metrics")) > start + 2, "the run goes on")


def whom(federation, kind):
    return [event["client"] for event in federation.lines("events") if event["event"] == kind]


def finish(federation):
    assert {process.wait(PATIENCE) for process in federation.processes} == {0}
    return federation.summary()


def test_a_cut_off_client_is_left_behind_and_comes_back(lan, provision):
    lan.add("coordinator")
    clients = {"count": 4, "jitter": 0.2}
    federation = start(provision, lan, rounds=100, clients=clients, deadline=10, keepalive=2)
    progress(federation)
    lan.cut("client-02")
    until(lambda: "client-02" in whom(federation, "lost"), "it is given up")
    progress(federation)
    lan.heal("client-02")

    summary = finish(federation)
    assert "client-02" in whom(federation, "recovered")
    assert summary["short_exchanges"] > 0
    assert "client-02" in federation.lines("influence")[-1]["shares"]
    assert (federation.kit("client-02") / "labels.csv").exists()


def test_a_partition_that_heals_within_the_deadline_changes_nothing(lan, provision):
    lan.add("coordinator")
    clients = {"count": 3, "jitter": 0.2}
    federation = start(provision, lan, rounds=30, clients=clients, deadline=PATIENCE, keepalive=2)
    progress(federation)
    lan.cut("coordinator")
    until(lambda: set(whom(federation, "left")) == set(federation.names), "every stream is dead")
    lan.heal("coordinator")

    assert finish(federation)["short_exchanges"] == 0
    assert weights(federation.out) == weights(federation.simulated())


def test_fifty_milliseconds_each_way_change_only_the_time(lan, provision):
    lan.add("coordinator")
    lan.delay("coordinator", 50)
    federation = start(provision, lan, rounds=30, clients={"count": 3}, deadline=PATIENCE)

    summary = finish(federation)
    each = summary["seconds"] / summary["exchanges"]
    print(f"{1000 * each:.0f} ms an exchange")
    assert each >= 0.1  # or the delay was not there
    assert summary["short_exchanges"] == 0
    assert weights(federation.out) == weights(federation.simulated())
