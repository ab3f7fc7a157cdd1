"""Failures that users have reported against other federated frameworks.

Number 10 is in `test_resume.py`, and number 6 at full length in `test_soak.py`.
"""

import gc
import pickle
import re
import signal
import socket
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from robfed.simulation.running import simulate
from robfed_common.errors import DivergedError, InputError, ProtocolError
from robfed_common.wire import codec
from support.harness import (
    CLEANING,
    FEDBOB,
    FEDSGD,
    LOOPBACK,
    PATIENCE,
    AtRound,
    Federation,
    client_processes,
    events,
    finish,
    hostile,
    in_memory,
    learned,
    lines,
    outcome,
    rounds_done,
    statuses,
    summary,
    tiny,
    wait_for,
)

KEEPALIVE, COMPUTATION = 1, 7  # seconds

# Sleeps with the interpreter's lock held, as a long call into a C library might.
PONDERING = f"""
import ctypes, itertools
calls = itertools.count()

def forge(honest, count):
    if next(calls) == 2:
        ctypes.PyDLL(None).sleep({COMPUTATION})
    return honest.mean(axis=0)
"""


@pytest.mark.slow
def test_a_killed_and_a_frozen_client_cost_one_deadline_and_rejoin(tmp_path, robfed):
    deadline, waits = 3, "network={deadline = 3, quorum = 1, reconnect_wait = 120}"
    endless = ("rounds=100000", "clients.count=3", "clients.jitter=0.02")
    config = tiny(tmp_path, *FEDSGD, *endless, waits)
    federation = Federation(config, tmp_path)
    out, (dead, frozen, steady) = federation.out, federation.names
    coordinator = robfed("serve", federation.home, "--out", out)
    clients = {name: robfed("join", federation.kit(name)) for name in federation.names}
    wait_for(lambda: rounds_done(out) >= 3)

    clients[dead].kill()
    clients[frozen].send_signal(signal.SIGSTOP)
    wait_for(lambda: {dead, frozen} <= {event["client"] for event in events(out, "lost")})
    since = rounds_done(out)
    wait_for(lambda: rounds_done(out) > since + 20)
    seconds = [line["seconds"] for line in lines(out / "metrics.jsonl")]
    assert max(np.diff(seconds)) >= deadline > np.median(np.diff(seconds[since:]))

    clients[frozen].send_signal(signal.SIGCONT)
    robfed("join", federation.kit(dead))
    wait_for(lambda: {dead, frozen} <= {event["client"] for event in events(out, "recovered")})
    coordinator.terminate()
    coordinator.wait(PATIENCE)
    assert summary(out)["status"] == "interrupted"
    assert summary(out)["short_exchanges"] > 20
    assert clients[steady].poll() is None  # it waits for a resume


@pytest.mark.slow
def test_without_clients_it_checkpoints_exits_1_and_frees_the_port(tmp_path, robfed):
    waits = ("network.deadline=4", "network.quorum_wait=1", "defense.seed=1")
    config = tiny(tmp_path, *FEDBOB, "rounds=25", "clients.count=1", "clients.jitter=0.1", *waits)
    federation = Federation(config, tmp_path)
    out, kit = federation.out, federation.kit("client-01")
    coordinator, client = robfed("serve", federation.home, "--out", out), robfed("join", kit)
    wait_for(lambda: rounds_done(out) >= 2)
    client.kill()

    assert coordinator.wait(PATIENCE) == 1
    assert re.search(r"Lost the quorum.*client-01.*--resume", coordinator.said().splitlines()[-1])
    assert events(out, "waiting")
    assert statuses(out) == {"client-01": "lost"}
    assert summary(out)["status"] == "failed"
    assert summary(out)["rounds"] == rounds_done(out)
    finish(federation.serve(resume=True), federation.join("client-01"))  # on the same port
    assert learned(out) == learned(in_memory(config, tmp_path / "whole").folder)


@pytest.fixture(scope="module")
def pondered(tmp_path_factory):
    """A local run in which one client computes for long, while a proxy is set and rows vanish."""
    folder = tmp_path_factory.mktemp("pondered")
    (folder / "pondering.py").write_text(PONDERING)
    attack = hostile(f"custom, function = '{folder / 'pondering.py'}:forge'")
    config = tiny(folder, *FEDSGD, attack, f"network.keepalive={KEEPALIVE}")
    out, seen = folder / "run", {}

    def remove_rows():
        seen["first"] = client_processes()
        seen["rows"] = list(out.glob(".kits/rows/*"))
        for rows in seen["rows"]:
            rows.unlink()

    watcher = AtRound({1: remove_rows, 12: lambda: seen.update(last=client_processes())})
    with socket.create_server((LOOPBACK, 0)) as proxy, pytest.MonkeyPatch.context() as patch:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            patch.setenv(name, f"http://{LOOPBACK}:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy"):
            patch.delenv(name, raising=False)
        simulate(config, out, observers=[watcher])
        yield out, seen, proxy


@pytest.mark.slow
def test_idle_clients_stay_connected_through_many_keepalive_periods(pondered):
    out, *_ = pondered
    story = [event["event"] for event in lines(out / "events.jsonl")]
    story = [event for event in story if event != "warning"]
    assert story[:7] == [*5 * ["joined"], "started", "finished"]


def test_a_long_computation_outlasts_the_ping_timeout(pondered):
    out, *_ = pondered
    seconds = [line["seconds"] for line in lines(out / "metrics.jsonl")]
    assert max(np.diff(seconds)) >= COMPUTATION > 3 * KEEPALIVE
    assert summary(out)["short_exchanges"] == 0


def test_one_process_and_one_load_serve_the_whole_run(pondered):
    out, seen, _ = pondered
    assert len(seen["rows"]) == 4
    assert len(seen["first"]) == 2
    assert seen["first"] == seen["last"]
    assert summary(out)["status"] == "finished"


def test_a_proxy_variable_does_not_capture_local_traffic(pondered):
    *_, proxy = pondered
    proxy.setblocking(False)
    with pytest.raises(BlockingIOError):
        proxy.accept()


@pytest.mark.slow
def test_a_large_model_works_and_an_oversize_reply_costs_only_its_sender(tmp_path):
    large = (*FEDSGD, "task={model = 'mlp', hidden = 600}", "rounds=2", "defense.rule=mean")
    config = tiny(tmp_path, *large, hostile("oversize"), "network.max_message_mib=8", features=900)
    result = simulate(config, tmp_path / "run")
    assert result.model.parameters.nbytes > 4 * 2**20
    verdicts = sorted((c["status"], c["attack"]) for c in result.summary["clients"])
    assert verdicts == [("excluded", "oversize")] + 4 * [("ok", None)]


def test_a_model_too_large_for_the_message_limit_names_the_setting(tmp_path):
    large = ("task={model = 'mlp', hidden = 20000}", "clients.count=1", *FEDSGD)
    federation = Federation(tiny(tmp_path, *large, "network.max_message_mib=1"), tmp_path)
    coordinator, client = federation.serve(), federation.join("client-01")
    with pytest.raises(InputError, match=r"messages of 2 MiB. Raise network.max_message_mib"):
        finish(coordinator)
    assert "ended the run" in str(client.exception(PATIENCE))


@pytest.mark.slow
def test_the_coordinators_memory_does_not_grow(tmp_path):
    config = tiny(tmp_path, *FEDSGD, "rounds=300", "clients.count=2", "output.evaluate_every=50")
    held = []

    def weigh():
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])

    watcher = AtRound({5: tracemalloc.start, 90: weigh, 290: weigh})
    try:
        simulate(config, tmp_path / "run", observers=[watcher])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 200 * 200  # bytes an exchange, times exchanges


@pytest.mark.parametrize("rule", ["median", "mean"])
def test_a_nan_or_a_short_vector_is_dropped_and_the_run_goes_on(tmp_path, rule):
    shared = (*FEDSGD, f"defense.rule={rule}")
    faulty = ("clients.count=7", "defense.max_byzantine=2", hostile("nan", "wrong-shape"))
    result = in_memory(tiny(tmp_path, *shared, *faulty), tmp_path / "faulty")
    clean = in_memory(tiny(tmp_path, *shared, "defense.max_byzantine=0"), tmp_path / "clean")
    np.testing.assert_allclose(result.model.parameters, clean.model.parameters)


@pytest.mark.parametrize("transport", ["grpc", "memory"])
def test_a_diverging_run_stops_and_keeps_its_last_finite_model(tmp_path, transport):
    wild = (*FEDSGD, "algorithm.step_size=1e12", "task.l2=1", "task.dtype=float32")
    with pytest.raises(DivergedError, match=r"diverged in round \d+.*last finite model is kept"):
        simulate(tiny(tmp_path, *wild), tmp_path / "run", transport=transport)
    ending = summary(tmp_path / "run")
    assert ending["status"] == "failed"
    assert "excluded" not in statuses(tmp_path / "run").values()
    shorter = in_memory(tiny(tmp_path, *wild, f"rounds={ending['rounds']}"), tmp_path / "shorter")
    assert np.isfinite(shorter.model.parameters).all()
    assert learned(tmp_path / "run")["model"] == learned(shorter.folder)["model"]
    assert not client_processes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        (*FEDBOB, "defense={rule = 'geometric-median', before = ['bucketing']}", "rounds=6"),
        (*CLEANING, "task.dtype=float32"),
        ("algorithm.kind=fednd", "rounds=5"),
    ],
    ids=["rob-fedbob", "default", "fednd"],
)
def test_random_delays_give_the_in_memory_result_bit_for_bit(tmp_path, method):
    crowd = ("clients.count=13", "clients.per_process=13", hostile("alie, count = 3"))
    config = tiny(tmp_path, *method, *crowd, "clients.jitter=0.02")
    simulate(config, tmp_path / "grpc")
    assert outcome(tmp_path / "grpc") == outcome(in_memory(config, tmp_path / "memory").folder)


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled_from_the_wire_or_from_disk(tmp_path):
    trap, config = Trap(tmp_path / "sprung"), tiny(tmp_path, *FEDBOB)
    for decode in (codec.decode_from_client, codec.decode_from_coordinator):
        with pytest.raises(ProtocolError):
            decode(pickle.dumps(trap))

    out = in_memory(config, tmp_path / "run").folder
    (out / "summary.json").unlink()
    np.savez(out / "checkpoint.npz", facts=np.array([trap]), format=1)
    with pytest.raises(InputError, match="damaged"):
        in_memory(config, out, resume=True)
    assert not trap.path.exists()


def test_it_binds_one_address_and_is_dialled_by_name_or_by_number(tmp_path):
    """The provisioned name belongs to no interface here, as on a machine behind NAT."""
    config = tiny(tmp_path, "clients.count=2", "rounds=2")
    federation = Federation(config, tmp_path, host="coordinator.invalid")
    finish(
        federation.serve(),
        federation.join("client-01", coordinator=f"localhost:{federation.port}"),
        federation.join("client-02", coordinator=f"{LOOPBACK}:{federation.port}"),
    )
    assert statuses(federation.out) == {"client-01": "ok", "client-02": "ok"}
