"""`robfed run` ends with one clear message, and leaves no process behind."""

import os
import signal
import socket

import pytest

from robfed.simulation.running import simulate
from robfed_common.errors import RunError
from robfed_server.run.writer import BackgroundWriter
from support.harness import (
    FEDSGD,
    LOOPBACK,
    PATIENCE,
    client_processes,
    hostile,
    is_alive,
    learned,
    rounds_done,
    saved,
    summary,
    tiny,
    wait_for,
)


def test_a_busy_port_gets_one_message_and_leaves_nothing(tmp_path, robfed):
    with socket.create_server((LOOPBACK, 0)) as squatter:
        port = squatter.getsockname()[1]
        config = saved(tiny(tmp_path, f"network.port={port}"), tmp_path)
        run = robfed("run", config, "--out", tmp_path / "run")
        assert run.wait(PATIENCE) == 1
    (message,) = run.said().splitlines()
    assert f"Cannot listen on {LOOPBACK}:{port}: Address already in use." in message
    assert not (tmp_path / "run").exists()


def test_a_diverging_run_says_so_with_status_1(tmp_path, robfed):
    config = saved(tiny(tmp_path, *FEDSGD, "algorithm.step_size=1e30", "task.l2=1"), tmp_path)
    run = robfed("run", config, "--out", tmp_path / "run", "--transport", "memory")
    assert run.wait(PATIENCE) == 1
    assert run.said().splitlines()[-1].startswith("robfed: The run diverged in round")
    assert "Traceback" not in run.said()
    assert "Warning" not in run.said()


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=signal.strsignal
)
@pytest.mark.slow
def test_an_interrupt_checkpoints_and_ends_even_a_frozen_client(tmp_path, robfed, number):
    config, out = tiny(tmp_path, *FEDSGD, "rounds=100000", "clients.jitter=0.02"), tmp_path / "run"
    hangup = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, children would ignore it
    run = robfed("run", saved(config, tmp_path), "--out", out)
    signal.signal(signal.SIGHUP, hangup)
    wait_for(lambda: rounds_done(out) >= 2)
    (client,) = client_processes(run.pid).values()
    client.suspend()
    os.killpg(run.pid, number)

    assert run.wait(PATIENCE) == 130
    assert not is_alive(client)
    assert not (out / ".kits").exists()
    assert (summary(out)["status"], summary(out)["rounds"]) == ("interrupted", rounds_done(out))
    assert "--resume" in run.said()
    assert "Traceback" not in run.said()


@pytest.mark.parametrize(("is_queued", "rounds"), [(False, 2), (True, 3)])
def test_an_interrupt_as_a_round_is_logged_keeps_log_and_model_together(
    tmp_path, monkeypatch, is_queued, rounds
):
    config, out = tiny(tmp_path, *FEDSGD, "rounds=5"), tmp_path / "run"
    submit = BackgroundWriter.submit

    def interrupted(writer, job):
        is_third = job.args[0]["round"] == 3
        if is_queued or not is_third:
            submit(writer, job)
        if is_third:
            raise KeyboardInterrupt

    monkeypatch.setattr(BackgroundWriter, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate(config, out, transport="memory")
    assert summary(out)["rounds"] == rounds_done(out) == rounds

    monkeypatch.setattr(BackgroundWriter, "submit", submit)
    simulate(config, out, transport="memory", resume=True)
    simulate(config, tmp_path / "whole", transport="memory")
    assert learned(out) == learned(tmp_path / "whole")


def test_an_error_in_a_clients_code_ends_the_run_and_is_shown(tmp_path):
    (tmp_path / "broken.py").write_text("def forge(honest, count):\n    return 1 / 0\n")
    config = tiny(tmp_path, hostile(f"custom, function = '{tmp_path / 'broken.py'}:forge'"))
    with pytest.raises(RunError, match=r"(?s)client-0\d stopped.*division by zero"):
        simulate(config, tmp_path / "run")
    assert summary(tmp_path / "run")["status"] == "failed"
    assert not client_processes()


@pytest.mark.slow
def test_a_killed_fork_server_is_named_and_the_run_can_be_resumed(tmp_path, robfed):
    config = saved(tiny(tmp_path, *FEDSGD, "rounds=100", "clients.jitter=0.02"), tmp_path)
    run = robfed("run", config, "--out", out := tmp_path / "run")
    wait_for(lambda: rounds_done(out) >= 2)
    (client,) = client_processes(run.pid).values()
    (server := client.parent()).kill()
    wait_for(lambda: not is_alive(server))
    client.kill()

    assert run.wait(PATIENCE) == 1
    assert "the process that starts the workers has ended" in run.said()
    assert robfed("run", config, "--out", out, "--resume").wait(PATIENCE) == 0
    assert summary(out)["rounds"] == 100
