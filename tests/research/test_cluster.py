"""Batches on a real Dask cluster. No two of its processes, nor the caller, share a folder."""

import csv
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import robfed
from robfed.config.loading import load_config
from robfed.research.cluster.inputs import needed, portable
from robfed.research.papers import fednd
from robfed.research.runner import run_all
from support.federation import PATIENCE, command, free_port, until, write_table

ROOT = Path(__file__).parents[2]

STUDY = """
rounds = 3
algorithm = "fedsgd"
data = { label = "outcome", test = "test.csv", reference = "../reference.csv" }
task = { kind = "custom", factory = "hinge.py:SquaredHinge" }
defense = { max_byzantine = 1, rule = { kind = "custom", function = "rule.py:middle" } }
output = { report = false, baselines = false }

[clients]
count = 4
sites = [{ name = "a", file = "a.csv" }, { name = "b", file = "b.csv" }, { name = "c", file = "c.csv" }]
byzantine = [{ attack = "custom", function = "duel.py:cancel" }]
"""  # noqa: E501


@pytest.fixture
def study(tmp_path):
    """A configuration with every kind of file."""
    folder = tmp_path / "étude 1"
    (folder / "helpers").mkdir(parents=True)
    for seed, name in enumerate(("a", "b", "c", "test", "../reference")):
        write_table(folder / f"{name}.csv", seed)
    for example in ("hinge.py", "duel.py"):
        shutil.copy(ROOT / "examples" / example, folder)
    (folder / "rule.py").write_text("from helpers.robust import middle\n")
    (folder / "helpers/robust.py").write_text(
        "import axes, numpy\nmiddle = lambda rows, f: numpy.median(rows, axis=axes.CLIENTS)\n"
    )
    (folder / "axes.py").write_text("CLIENTS = 0\n")
    (folder / "private.py").write_text("PASSWORD = 1\n")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


def test_only_the_files_that_a_run_reads_are_sent(study):
    table, named = portable(load_config(study))
    sent = {os.path.relpath(path, study.parent) for path in needed(named, None).values()}
    code = {"hinge.py", "duel.py", "rule.py", "helpers/robust.py", "axes.py"}
    assert sent == {"a.csv", "b.csv", "c.csv", "test.csv", "../reference.csv", *code}
    assert "'/" not in repr(table)


def test_without_dask_the_extra_is_named(study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "robfed.research.cluster.dispatch", raising=False)
    with pytest.raises(robfed.InputError, match='the extra "dask"'):
        run_all({"run": load_config(study)}, tmp_path / "out", cluster="tcp://127.0.0.1:1")


class Cluster:
    """Each process finds empty folders of its own in place of the `hidden` ones."""

    def __init__(self, *hidden):
        self.hidden, self.port, self.processes = hidden, free_port(), []
        self.address = f"tcp://127.0.0.1:{self.port}"
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start("scheduler", "--port", self.port, *quiet)

    def add_worker(self, threads=1, **environment):
        options = ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        options += ["--nthreads", threads, "--local-directory", self.hidden[0] / "wörker"]
        return self._start("worker", self.address, *options, **environment)

    def close(self):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()

    def _start(self, *arguments, **environment):
        hide = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'
        alone = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "sh", *self.hidden]
        line = [*alone, "--", sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        environment = os.environ | {"TMPDIR": str(self.hidden[0])} | environment
        self.processes.append(psutil.Popen(list(map(str, line)), cwd="/", env=environment))
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path, data_folder):
    cluster = Cluster(tmp_path, data_folder)
    yield cluster
    cluster.close()


def start(*arguments):
    line = [sys.executable, "-m", "robfed", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        table, messages = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert "Traceback" not in messages, messages
    return process.returncode, table, messages


def results(out):
    with (out / "results.csv").open(newline="") as file:
        return [line | {"seconds": None} for line in csv.DictReader(file)]


def run_of(worker):
    def find():
        with suppress(psutil.NoSuchProcess):
            servers = (child for child in worker.children() if "--fork" in child.cmdline())
            return next((run for server in servers for run in server.children()), None)

    return until(find, "a run begins")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.dask
def test_a_sweep_that_loses_its_only_worker_gives_the_local_table(study, cluster, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    grid = ["sweep", study, "--vary", "data.test=test.csv,b.csv,absent.csv"]
    first = cluster.add_worker()
    sweep = start(*grid, "--cluster", cluster.address, "--out", there)
    assert any("done" in line for line in sweep.stderr)
    run_of(first)
    first.kill()
    cluster.add_worker(threads=2)
    status, table, _ = finish(sweep)

    assert (status, table) == finish(start(*grid, "--jobs", 1, "--out", here))[:2]
    assert results(there) == results(here)
    assert [line["status"] for line in results(there)] == ["finished", "finished", "failed"]
    for ours in here.glob("runs/*"):
        theirs = there / "runs" / ours.name
        modes = [{p.name: p.stat().st_mode for p in run.rglob("*")} for run in (ours, theirs)]
        assert modes[0] == modes[1]
        assert load_config(theirs / "config.toml") == load_config(ours / "config.toml")
        with np.load(ours / "model.npz") as one, np.load(theirs / "model.npz") as other:
            np.testing.assert_equal(dict(one), dict(other))

    # Finished runs need no cluster, and are still checked against their data.
    cluster.close()
    write_table(study.parent / "test.csv", seed=99)
    again = {test: load_config(study, [f"data.test={test}"]) for test in ("b.csv", "test.csv")}
    kept, changed = run_all(again, there, jobs=1, cluster=cluster.address).values()
    assert kept.error is None
    assert "the data have changed" in changed.error


@pytest.mark.dask
def test_a_papers_data_set_travels(cluster, tmp_path):
    cluster.add_worker()
    runs = {"run": fednd.runs(fednd.QUICK)["fedsgd 2 size 0"]}
    (there,) = run_all(runs, tmp_path / "there", cluster=cluster.address).values()
    here = robfed.run(runs["run"], out=tmp_path / "here", transport="memory")
    assert there.result.metrics == here.metrics


@pytest.mark.dask
def test_a_run_ends_alone_or_with_its_caller_or_worker(study, cluster, tmp_path, monkeypatch):
    worker = cluster.add_worker()
    endless = ["sweep", study, "--set", "rounds=10000000", "--cluster", cluster.address]
    sweep = start(*endless, "--seeds", 2, "--out", tmp_path / "out")
    (stopped := run_of(worker)).terminate()  # is tried again, and so reports nothing
    until(lambda: has_ended(stopped), "the run ends")
    run_of(worker).kill()
    assert "status -9" in next(line for line in sweep.stderr if "failed" in line)
    second = run_of(worker)
    sweep.send_signal(signal.SIGINT)
    assert finish(sweep)[0] == 130
    until(lambda: has_ended(second), "the cancelled run ends")

    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")
    sweep = start(*endless, "--out", tmp_path / "out")
    orphan = run_of(worker)
    worker.kill()
    until(lambda: has_ended(orphan), "the lost worker's run ends")
    cluster.scheduler.kill()
    status, _, messages = finish(sweep)
    assert status == 1
    assert "Lost the scheduler" in messages


@pytest.mark.dask
def test_a_worker_with_other_code_is_refused(study, cluster, tmp_path, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    shutil.copytree(ROOT / "server/robfed_server", other / "robfed_server")
    with (other / "robfed_server/training/algorithms/base.py").open("a") as file:
        file.write("# changed\n")
    cluster.add_worker(PYTHONPATH=os.pathsep.join([str(other), *sys.path]))
    with pytest.raises(robfed.RunError, match="has another robfed"):
        run_all({"run": load_config(study)}, tmp_path / "out", cluster=cluster.address)


@pytest.mark.dask
def test_a_bad_address_is_named(study, tmp_path):
    import dask

    runs = {"run": load_config(study)}
    with pytest.raises(robfed.InputError, match="tcp://head:8786"):
        run_all(runs, tmp_path / "out", cluster="carrier-pigeon://127.0.0.1:1")
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(robfed.RunError, match="No Dask scheduler answers"):
            run_all(runs, tmp_path / "out", cluster=f"127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.dask
@pytest.mark.parametrize("words", ["reproduce fednd", "reproduce rob-fedbob", "worst-case {}"])
def test_the_other_commands_pass_the_address_on(words, study, data_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("robfed"), "handlers", [])
    arguments = [word.format(study) for word in words.split()]
    with pytest.raises(robfed.InputError, match="lacks a host or a port"):
        command(*arguments, "--cluster", "", "--out", tmp_path / "out")
