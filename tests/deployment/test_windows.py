"""robfed on Windows's own Python, which WINDOWS_PYTHON starts under Wine on this machine."""

import os
import socket
import stat
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import pytest
import tomli_w

import robfed
from support.federation import CLEANING, PATIENCE, free_port, sites, until, write_table

pytestmark = pytest.mark.windows

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = ";".join(f"Z:{REPOSITORY / part}" for part in ("app", "client", "common", "server"))

# Opens a file as Excel does, which lets others read it and nobody replace it.
REPLACE_AN_OPEN_FILE = """
from pathlib import Path
from robfed_common.files.storage import write_text
with open("labels.csv"):
    write_text(Path("labels.csv"), "new")
"""


@pytest.fixture
def windows(tmp_path):
    """Starts Windows's Python on this checkout, in `tmp_path`."""
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [os.environ["WINDOWS_PYTHON"], *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # under Wine, Python does not start with a file here
            stderr=subprocess.STDOUT,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": SOURCES, "OMP_NUM_THREADS": "1"},
        )
        os.set_blocking(process.stdout.fileno(), False)  # Wine's server may hold it open
        process.said = cache(lambda: (process.stdout.read() or b"").decode(errors="replace"))
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
        print(process.args, process.said(), sep="\n")  # shown if the test failed


@pytest.fixture
def command(windows):
    return lambda *arguments: windows("-m", "robfed", *arguments)


def study(folder, *names, **settings):
    for seed, name in enumerate(names):
        write_table(folder / f"{name}.csv", seed)
    (folder / "study.toml").write_text(tomli_w.dumps(sites(*names) | {"rounds": 5} | settings))
    return "study.toml"


def assert_same_model(one, other):
    """Windows's libraries may round differently."""
    parameters = (robfed.load_model(run).parameters for run in (one, other))
    np.testing.assert_allclose(*parameters, rtol=1e-3, atol=1e-5)


def test_a_windows_client_joins_a_linux_coordinator(provision, command):
    federation = provision(CLEANING)
    first, *others = federation.names
    kit = federation.kit(first)
    client = command("join", f"Z:{kit}")
    processes = [client, federation.serve(), *map(federation.join, others)]
    assert all(process.wait(PATIENCE) == 0 for process in processes)
    assert federation.summary()["short_exchanges"] == 0
    assert_same_model(kit / "model.npz", federation.simulated())
    assert (kit / "labels.csv").read_text().startswith("row,label,weight")


def test_provision_serve_and_predict(tmp_path, command):
    config, where = study(tmp_path, "north"), ("--host", "127.0.0.1", "--port", free_port())
    assert command("provision", config, *where, "--out", "kits").wait(PATIENCE) == 0
    # Wine keeps a file's access list as its mode, and administrators as its group.
    keys = [*tmp_path.glob("kits/**/*key.pem")]
    assert len(keys) == 3
    assert not any(key.stat().st_mode & stat.S_IRWXO for key in keys)

    coordinator = command("serve", r"kits\coordinator", "--out", "run")
    client = command("join", r"kits\clients\north", "--data", "north.csv")
    assert all(process.wait(PATIENCE) == 0 for process in (coordinator, client))
    assert_same_model(
        tmp_path / "run", robfed.run(tmp_path / config, out=tmp_path / "linux").folder
    )

    prediction = command("predict", "run", "north.csv")
    assert prediction.wait(PATIENCE) == 0
    classes = [line.partition(",")[0] for line in prediction.said().splitlines()[1:]]
    assert classes == list(robfed.load_model(tmp_path / "run").predict(tmp_path / "north.csv"))


def test_run_restarts_a_killed_client_and_writes_its_report(tmp_path, command):
    config = study(tmp_path, "north", rounds=20, output={"baselines": False})
    run = command("run", config, "--out", "run", "--set", "clients.jitter=0.1")
    metrics = tmp_path / "run" / "metrics.jsonl"
    until(lambda: run.poll() is not None or (metrics.exists() and metrics.read_text()), "a round")
    (client,) = (
        process
        for process in psutil.process_iter(["cmdline", "cwd"])  # Wine's processes have no parents
        if "robfed.simulation.client_process" in (process.info["cmdline"] or ())
        and Path(process.info["cwd"]) == tmp_path
    )
    client.kill()

    assert run.wait(PATIENCE) == 0
    assert (tmp_path / "run" / "events.jsonl").read_text().count('"joined"') == 2
    assert (tmp_path / "run" / "report.html").exists()
    assert not (tmp_path / "run" / ".kits").exists()
    linux = robfed.run(tmp_path / config, out=tmp_path / "linux", transport="memory")
    assert_same_model(tmp_path / "run", linux.folder)


def test_a_failed_start_says_why_and_leaves_nothing(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        network = {"port": squatter.getsockname()[1]}
        run = command("run", study(tmp_path, "north", network=network), "--out", "run")
        assert run.wait(PATIENCE) == 1
    assert run.said().splitlines()[-1].startswith("robfed: Cannot listen")
    assert not (tmp_path / "run").exists()


def test_a_file_that_is_open_elsewhere_is_named_and_nothing_is_lost(tmp_path, windows):
    (tmp_path / "labels.csv").write_text("old")
    process = windows("-c", REPLACE_AN_OPEN_FILE)
    assert process.wait(PATIENCE) == 1
    assert "Cannot replace labels.csv" in process.said()
    assert [path.read_text() for path in sorted(tmp_path.glob("labels.*"))] == ["old", "new"]
