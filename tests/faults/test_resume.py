"""However a run is cut, going on gives what an uninterrupted run gives."""

import random
import shutil
import threading
import time
from pathlib import Path

import pytest

from robfed.simulation.running import simulate
from robfed_client.kit import ClientKit
from robfed_server.run.folder import RunFolder
from robfed_server.transport.memory import MemoryTransport
from support.harness import (
    CLEANING,
    FEDBOB,
    FEDSGD,
    PATIENCE,
    AtRound,
    Federation,
    client_processes,
    events,
    hostile,
    in_memory,
    is_alive,
    learned,
    outcome,
    rounds_done,
    saved,
    summary,
    tiny,
    wait_for,
)

# The default method changes phase at `refit_after`, and its private state with it.
SINGLE_LOOP = (*CLEANING, "algorithm={kind = 'single-loop', refit_after = 8}")
SGD = ("algorithm={kind = 'sgd', batch_size = 8, local_steps = 2}", "task.model=mlp")
EVERY_ROUND = "output.checkpoint_seconds=0"

METHODS = {
    "fedsgd": (*FEDSGD, "defense={rule = 'centered-clipping', before = ['bucketing']}"),
    "fednd": ("algorithm.kind=fednd", "defense.weighting=fuzzy"),
    "newton": ("algorithm.kind=newton",),
    "accelerated": ("algorithm.kind=accelerated", "task.dtype=float32"),
    "mlp": ("task={model = 'mlp', hidden = 3}",),
    "reference": ("data.reference=30",),
    "rob-fedbob": FEDBOB,
    "measured": (*FEDBOB, "output.measure_every=2"),
    "shared-x": (*FEDBOB, "task.outer=shared"),
    "single-loop": (*SINGLE_LOOP, "task.dtype=float32"),
    "single-loop-reference": (*SINGLE_LOOP, "data.reference=30"),
    "implicit": (*CLEANING, "algorithm={kind = 'implicit', inner_steps = 2, solver_steps = 2}"),
    "sgd": (*SGD, "clients.sample=5"),
    "sgd-reference": (*SGD, "data.reference=30", "algorithm.adam_step_size=0.01"),
    "minibatch-cleaning": (*SINGLE_LOOP, "algorithm.batch_size=12", "algorithm.refit_after=4"),
    "regularization": ("task.kind=learn-regularization",),
}
WITH_PROCESSES = {"rob-fedbob": FEDBOB, "default": SINGLE_LOOP, "sgd": SGD}


@pytest.mark.parametrize("method", METHODS)
def test_ctrl_c_after_any_exchange_loses_nothing(tmp_path, monkeypatch, method):
    config = tiny(tmp_path, *METHODS[method], "clients.count=7", hostile("alie"))
    whole = in_memory(config, tmp_path / "whole")
    exchange, cuts = MemoryTransport.exchange, set(range(2, whole.summary["exchanges"] + 1))
    cuts -= set(random.Random(0).sample(sorted(cuts), max(len(cuts) - 7, 0)))

    def interrupted(self, call, *rest):
        replies = exchange(self, call, *rest)  # so private state is ahead of the coordinator
        if call.exchange in cuts:
            cuts.remove(call.exchange)
            raise KeyboardInterrupt
        return replies

    monkeypatch.setattr(MemoryTransport, "exchange", interrupted)
    while cuts:
        with pytest.raises(KeyboardInterrupt):
            in_memory(config, tmp_path / "cut", resume=True)
        assert summary(tmp_path / "cut")["status"] == "interrupted"
    in_memory(config, tmp_path / "cut", resume=True)
    assert outcome(tmp_path / "cut") == outcome(whole.folder)


@pytest.mark.slow
@pytest.mark.parametrize("write_ahead", [True, False], ids=["as over gRPC", "as in memory"])
def test_a_kill_at_any_step_of_any_save_is_recovered(tmp_path, monkeypatch, write_ahead):
    """Copies the folder, as a kill would leave it, before each rename, removal and append."""
    config = tiny(tmp_path, *FEDBOB, EVERY_ROUND, "rounds=3", "clients.count=2")
    out, copies, lock, runtime = tmp_path / "whole", [], threading.RLock(), ClientKit.runtime

    def photographed(change):
        def photograph_then_change(*args, **options):
            with lock:
                copies.append(shutil.copytree(out, tmp_path / f"killed-{len(copies)}"))
                return change(*args, **options)

        return photograph_then_change

    monkeypatch.setattr(
        ClientKit, "runtime", lambda kit, folder, **_: runtime(kit, folder, write_ahead=write_ahead)
    )
    with monkeypatch.context() as patch:
        for owner, name in ((Path, "replace"), (Path, "unlink"), (RunFolder, "append")):
            patch.setattr(owner, name, photographed(getattr(owner, name)))
        in_memory(config, out)

    assert any((copy / "checkpoint.npz.partial").exists() for copy in copies)
    assert any(list(copy.glob("clients/*/state/*/*.partial")) for copy in copies)
    for copy in copies:
        in_memory(config, copy, resume=True)
        assert outcome(copy) == outcome(out), copy.name


def test_clients_of_a_local_run_are_restarted_and_nothing_changes(tmp_path):
    config = tiny(tmp_path, *SINGLE_LOOP, "clients.count=2", "clients.per_process=1")

    def kill(name):
        return lambda: client_processes()[name].kill()

    killer = AtRound({3: kill("client-01"), 9: kill("client-02"), 12: kill("client-01")})
    simulate(config, tmp_path / "cut", observers=[killer])
    assert len(events(tmp_path / "cut", "joined")) >= 4
    assert outcome(tmp_path / "cut") == outcome(in_memory(config, tmp_path / "whole").folder)


@pytest.mark.slow
@pytest.mark.parametrize("method", WITH_PROCESSES)
def test_robfed_run_resumes_after_kill_9(tmp_path, robfed, method):
    config = tiny(tmp_path, *WITH_PROCESSES[method], "rounds=40", "clients.count=3")
    out = tmp_path / "cut"
    command = (
        "run",
        saved(config, tmp_path),
        "--out",
        out,
        "--set",
        "output.checkpoint_seconds=.3",
    )
    first = robfed(*command, "--set", "clients.jitter=0.15")
    wait_for(lambda: rounds_done(out) >= 5)
    clients = client_processes(first.pid).values()
    first.kill()
    wait_for(lambda: not any(map(is_alive, clients)))

    second = robfed(*command, "--resume")
    assert second.wait(PATIENCE) == 0, second.said()
    assert clients
    assert events(out, "resumed")[0]["reason"] != "at round 0"
    assert outcome(out) == outcome(in_memory(config, tmp_path / "whole").folder)
    assert not (out / ".kits").exists()
    assert all(len(list(each.glob("*/*.npz"))) == 1 for each in out.glob("clients/*/state"))


@pytest.mark.slow
@pytest.mark.parametrize("method", WITH_PROCESSES)
def test_serve_and_join_go_on_after_kill_9_of_any_or_all(tmp_path, robfed, method):
    settings = ("rounds=25", "clients.count=2", "defense.seed=1", "output.checkpoint_seconds=0.2")
    config = tiny(tmp_path, *WITH_PROCESSES[method], *settings, "clients.jitter=0.1")
    federation, moments = Federation(config, tmp_path), random.Random(method)
    out = federation.out
    commands = {name: ("join", federation.kit(name)) for name in federation.names}
    commands["serve"] = ("serve", federation.home, "--out", out, "--resume")
    running = {name: robfed(*words) for name, words in commands.items()}

    first = {"rob-fedbob": "serve", "default": "client-01", "sgd": "client-02"}[method]
    for after, victims in ((3, [first]), (9, list(commands))):
        wait_for(lambda after=after: rounds_done(out) >= after)
        time.sleep(moments.uniform(0, 0.05))
        for name in victims:
            running[name].kill()
            running[name].wait()
        running |= {name: robfed(*commands[name]) for name in victims}
    for process in running.values():
        assert process.wait(PATIENCE) == 0, process.said()

    whole = in_memory(config, tmp_path / "whole").folder
    assert events(out, "resumed")
    assert summary(out)["short_exchanges"] == 0
    assert learned(out) == learned(whole)
    labels = {path.parent.name: path.read_text() for path in federation.kits.glob("*/*/labels.csv")}
    assert labels == outcome(whole)["labels"]


@pytest.mark.slow
def test_a_run_cut_in_memory_goes_on_over_grpc(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    config = tiny(tmp_path, *FEDBOB)
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut", observers=[AtRound({5: interrupt})])
    simulate(config, tmp_path / "cut", resume=True)
    assert outcome(tmp_path / "cut") == outcome(in_memory(config, tmp_path / "whole").folder)


def test_no_checkpoint_gets_ahead_of_a_log_that_could_not_be_written(tmp_path, monkeypatch):
    config, append = tiny(tmp_path, *FEDBOB, EVERY_ROUND), RunFolder.append

    def fill_disk(folder, name, line):
        if line.get("round") == 5:
            with (folder.path / name).open("a") as file:
                file.write('{"round": 5, "exch')
            raise OSError(28, "No space left on device")
        append(folder, name, line)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "append", fill_disk)
        with pytest.raises(OSError, match="No space"):
            in_memory(config, tmp_path / "cut")
    assert summary(tmp_path / "cut")["status"] == "failed"
    in_memory(config, tmp_path / "cut", resume=True)
    assert outcome(tmp_path / "cut") == outcome(in_memory(config, tmp_path / "whole").folder)


def test_short_exchanges_are_counted_across_a_resume(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    config = tiny(tmp_path, *FEDSGD, hostile("silent, after = 4"))
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut", observers=[AtRound({8: interrupt})])
    counts = in_memory(config, tmp_path / "cut", resume=True).summary
    assert (counts["exchanges"], counts["short_exchanges"]) == (15, 11)
