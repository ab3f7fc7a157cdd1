"""Coordinators and clients as processes, over loopback."""

import json
import shutil
import signal
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from robfed.deployment.authority import Authority
from robfed.deployment.console import as_lines
from robfed_common.errors import InputError, RunError
from robfed_common.wire.identity import Identity
from robfed_common.wire.v1 import federation_pb2 as pb
from support.federation import (
    CLEANING,
    PATIENCE,
    command,
    free_port,
    sites,
    until,
    weights,
    write_table,
)

LEAST_SQUARES = """
import numpy as np
from robfed_common.training.problems.base import Problem, Value

class LeastSquares(Problem):
    def initial_model(self):
        return np.zeros(2)

    def lower(self, outer, model, train):
        errors = train.features @ model - train.labels
        return Value(errors @ errors / len(errors) / 2, train.features.T @ errors / len(errors))

def make(setup):
    return LeastSquares()
"""


@pytest.mark.slow
def test_three_commands_give_the_model_of_a_simulation(provision):
    config = CLEANING | {"clients": {"count": 3, "byzantine": [{"attack": "alie"}]}}
    federation = provision(config, host="localhost")
    shutil.rmtree(federation.kits / "authority")
    earlier = federation.kit("client-01") / "labels.csv"
    earlier.write_text("from an earlier run")
    processes = [*map(federation.join, federation.names), federation.serve()]
    assert [process.wait(PATIENCE) for process in processes] == [0] * 4

    simulated, summary = federation.simulated(), federation.summary()
    assert weights(federation.out) == weights(simulated)
    labels = list(simulated.glob("clients/*/labels.csv"))
    assert len(labels) == 2
    assert weights(federation.kit("client-01")) == weights(federation.out)
    for path in labels:
        assert (federation.kit(path.parent.name) / "labels.csv").read_text() == path.read_text()
    assert [p.read_text() for p in earlier.parent.glob("labels-*")] == ["from an earlier run"]

    assert summary["status"] == "finished"
    assert not (federation.out / "clients").exists()
    for path in filter(lambda path: path.is_file(), federation.out.iterdir()):
        assert not any(word in path.read_bytes() for word in (b'"alie"', b'"attack"', b"noise_"))
    with pytest.raises(InputError, match="--resume"):
        command("serve", federation.home, "--out", federation.out)
    with pytest.raises(InputError, match="a coordinator's"):
        command("join", federation.kit("client-01"), "--out", federation.out)
    shutil.copy(
        next(federation.kits.glob("clients/*/rows/*/train.npz")), federation.home / "rows/test.npz"
    )
    with pytest.raises(InputError, match="data have changed"):
        command("serve", federation.home, "--out", federation.out, "--resume")


@pytest.mark.slow
def test_only_members_get_in_and_each_only_once(provision, tmp_path):
    federation, other = (provision(sites("north", "south", "west")) for _ in range(2))
    data, address = write_table(tmp_path / "rows.csv", 0), f"127.0.0.1:{federation.port}"
    federation.serve()
    federation.join("north", "--data", data)
    until(lambda: federation.client("north").get("connected"), "north has joined")

    def visit(name, identity, *options, patience=PATIENCE):
        """Joins in this process."""
        network = {"keepalive": 0.5, "reconnect_wait": patience}
        kit = provision(sites(name) | {"network": network}).kit(name)
        identity.save(kit)
        with pytest.raises(RunError) as refusal:
            command("join", kit, "--data", data, "--coordinator", address, *options)
        return str(refusal.value)

    north, west = (Identity.load(federation.kit(name)) for name in ("north", "west"))
    foreign = Identity.load(other.kit("south"))
    unlisted = Authority.load(federation.kits / "authority").issue_client("south")
    assert "already connected" in visit("north", north, patience=1)
    assert "may not join as south" in visit("south", west)
    assert "not a member's" in visit("south", unlisted)
    assert "another federation" in visit("south", foreign)
    forged = Identity(north.authority, foreign.certificate, foreign.key)
    assert "same `robfed provision`" in visit("south", forged, patience=1)
    assert "--insecure" in visit("south", north, "--insecure", patience=1)
    command("member", "revoke", federation.home, "west")
    assert "revoked" in visit("west", west)

    events = [(event["event"], event["client"]) for event in federation.lines("events")]
    assert [event for event in events if event[0] != "refused"] == [("joined", "north")]
    assert {("refused", "north"), ("refused", "west")} <= set(events)


@pytest.mark.slow
def test_an_operator_watches_a_run_and_changes_its_members(provision, tmp_path, capsys):
    config = sites("north", "south", "west", "absent") | {
        "rounds": 10**6,
        "defense": {"max_byzantine": 1, "rule": "median"},
    }
    config["clients"]["jitter"] = 0.2
    federation, metrics_port = provision(config), free_port()
    data = write_table(tmp_path / "rows.csv", 0)
    coordinator = federation.serve("--metrics", metrics_port)
    south = federation.join("south", "--data", data)
    federation.join("north", "--data", data)
    west = federation.join("west", "--data", data, "--attack", "nan")

    def shown(kit, *options):
        capsys.readouterr()
        command("status", kit, *options)
        return capsys.readouterr().out

    until(lambda: federation.client("north").get("connected"), "north has joined")
    assert shown(federation.home).startswith("waiting")
    assert shown(federation.kit("north"), "--check") == ""
    with pytest.raises(RunError, match="not connected"):
        shown(federation.kit("absent"), "--check")
    assert health(federation) == health_pb2.HealthCheckResponse.SERVING

    command("member", "revoke", federation.kits, "absent")  # so the run need not wait for it
    until(lambda: federation.status()["metrics"], "a round is scored")
    status = json.loads(shown(federation.home, "--json"))
    states = {client["name"]: client["status"] for client in status["clients"]}
    assert states == {"absent": "lost", "north": "ok", "south": "ok", "west": "excluded"}
    assert status["round"] > 0
    assert status["metrics"]["accuracy"] > 0.7
    assert federation.client("west")["reason"] in shown(federation.home)
    own = json.loads(shown(federation.kit("north"), "--json"))
    assert [client["name"] for client in own["clients"]] == ["north"]
    assert own["metrics"] == {}
    samples = scrape(metrics_port)
    assert samples["robfed_round",] >= status["round"]
    assert samples["robfed_client_status", "west", "excluded"] == 1
    assert samples["robfed_client_status", "north", "excluded"] == 0

    west.kill()
    until(lambda: not federation.client("west")["connected"], "west has left")
    federation.join("west", "--data", data)
    until(lambda: federation.client("west")["connected"], "west is back, and honest")
    with pytest.raises(RunError, match="coordinator's kit"):
        command("member", "readmit", federation.kit("west"), "west")
    with pytest.raises(InputError, match="no client named north is excluded"):
        command("member", "readmit", federation.home, "north")
    command("member", "readmit", federation.home, "west")
    until(lambda: "west" in federation.lines("influence")[-1]["shares"], "west counts again")

    command("member", "add", federation.kits, "east")
    federation.join("east", "--data", data)
    until(lambda: "east" in federation.lines("influence")[-1]["shares"], "east counts")
    command("member", "revoke", federation.kits, "south")
    assert south.wait(PATIENCE) == 1
    assert "revoked" in south.log.read_text()
    until(lambda: "south" not in federation.lines("influence")[-1]["shares"], "the run goes on")

    coordinator.send_signal(signal.SIGTERM)
    coordinator.wait(PATIENCE)
    assert federation.summary()["status"] == "interrupted"
    assert not any("Traceback" in process.log.read_text() for process in federation.processes)


@pytest.mark.slow
def test_a_custom_task_in_plain_text_when_both_ends_ask_for_it(provision, tmp_path):
    original, reviewed = tmp_path / "squares.py", tmp_path / "reviewed.py"
    original.write_text(LEAST_SQUARES)
    task = {"kind": "custom", "factory": f"{original}:make"}
    federation = provision(sites("north") | {"rounds": 3, "task": task})
    original.rename(reviewed)
    for key in federation.kits.rglob("*key.pem"):
        key.unlink()
    coordinator = federation.serve("--insecure")
    data = write_table(tmp_path / "rows.csv", 0)
    client = federation.join(
        "north", "--insecure", "--data", data, "--factory", "../reviewed.py:make"
    )
    assert [coordinator.wait(PATIENCE), client.wait(PATIENCE)] == [0, 0]
    assert federation.summary()["rounds"] == 3
    assert "PLAIN TEXT" in coordinator.log.read_text()


def test_a_coordinators_text_cannot_drive_the_terminal():
    client = pb.MemberStatus(name="a", status="ok", reason="\x1b[2J\nb  connected  ok")
    lines = list(as_lines(pb.Status(phase="\x1b]0;", clients=[client])))
    assert len(lines) == 2
    assert all(line.isprintable() for line in lines)


def health(federation):
    credentials = Identity.load(federation.home).for_channel()
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(f"127.0.0.1:{federation.port}", credentials, options) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        return check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status


def scrape(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}
