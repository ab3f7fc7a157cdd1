"""e77f4ef's programs and today's in one federation, on loopback. Needs the git history."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import robfed
from deployment.federation import weights
from deployment.staying_sites import cohort, study, toml

pytestmark = pytest.mark.released

RELEASE = "e77f4ef"
PACKAGES = {
    "app": "robfed",
    "client": "robfed_client",
    "common": "robfed_common",
    "server": "robfed_server",
}
REPOSITORY = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
PATIENCE = 300  # seconds, however busy the machine

COMMON = {
    "rounds": 12,
    "defense": {"rule": "median", "max_byzantine": 1},
    "clients": {"count": 3},
    "output": {"report": False, "baselines": False},
}
CONFIGS = {
    "classify": COMMON | {"data": {"source": "digits", "train": 240}},
    "clean-labels": COMMON
    | {
        "data": {"source": "digits", "train": 240, "validation": 90, "label_noise": 0.3},
        "task": "clean-labels",
        "algorithm": {"kind": "single-loop", "refit_after": 8},
    },
}


def environment_for(tree, scratch):
    """An environment in which Python imports robfed from `tree`, whatever is installed."""
    path = os.pathsep.join(str(tree / folder) for folder in PACKAGES)
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    probe = "; ".join(f"import {name}; print({name}.__file__)" for name in PACKAGES.values())
    found = subprocess.check_output(
        [sys.executable, "-c", probe], env=environment, cwd=scratch, text=True
    )
    wanted = [str(tree / folder / name / "__init__.py") for folder, name in PACKAGES.items()]
    assert found.splitlines() == wanted
    return environment


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    tree, scratch = tmp_path_factory.mktemp(RELEASE), tmp_path_factory.mktemp("empty")
    archive = subprocess.check_output(["git", "archive", RELEASE, *PACKAGES], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tree, filter="data")
    return {"old": environment_for(tree, scratch), "new": environment_for(REPOSITORY, scratch)}


@pytest.fixture
def start(environments, tmp_path):
    """Starts the `robfed` command of the old or the new release. Its output goes to pytest."""
    processes = []

    def start(release, *arguments):
        command = [sys.executable, "-m", "robfed", *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=environments[release], cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def wait_for_success(*processes):
    """Fails as soon as one does, since the others would go on waiting for it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        statuses = [process.poll() for process in processes]
        assert not any(statuses), f"exit statuses {statuses}"
        if None not in statuses:
            return
        assert time.monotonic() < deadline, f"still running: {statuses}"
        time.sleep(0.1)


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.parametrize("task", CONFIGS)
@pytest.mark.parametrize(
    ("coordinator", "clients"),
    [
        pytest.param("new", ("old", "new", "old"), id="new-coordinator"),
        pytest.param("old", ("new", "old", "new"), id="old-coordinator"),
    ],
)
def test_old_and_new_clients_finish_a_run_together(start, tmp_path, coordinator, clients, task):
    config, kits, run = tmp_path / "config.toml", tmp_path / "kits", tmp_path / "run"
    config.write_text(tomli_w.dumps(CONFIGS[task]))
    address = ["--host", LOOPBACK, "--port", free_port()]
    wait_for_success(start("old", "provision", config, *address, "--out", kits))
    homes = sorted((kits / "clients").iterdir())

    wait_for_success(
        start(coordinator, "serve", kits / "coordinator", "--bind", LOOPBACK, "--out", run),
        *(start(release, "join", home) for release, home in zip(clients, homes, strict=True)),
    )

    summary = json.loads((run / "summary.json").read_text())
    assert (summary["status"], summary["short_exchanges"]) == ("finished", 0)
    assert [client["name"] for client in summary["clients"]] == [home.name for home in homes]
    assert {client["status"] for client in summary["clients"]} <= {"ok", "suspected"}
    final = robfed.load_model(run).parameters
    for home in homes:
        np.testing.assert_array_equal(robfed.load_model(home / "model.npz").parameters, final)
        assert (home / "labels.csv").exists() == (task == "clean-labels")
    # Both releases ran on this machine, so the mixture must not change a bit.
    unmixed = robfed.run(config, out=tmp_path / "unmixed", transport="memory")
    np.testing.assert_array_equal(final, unmixed.model.parameters)


def test_the_first_release_s_kits_serve_another_plan(environments, tmp_path):
    def start(release, *arguments):
        words = [sys.executable, "-m", "robfed", *map(str, arguments)]
        return subprocess.Popen(words, env=environments[release], cwd=tmp_path)

    kits, policy = tmp_path / "kits", toml(tmp_path / "policy.toml", {"tasks": ["classify"]})
    where = "--host", LOOPBACK, "--port", free_port(), "--out", kits
    config = toml(tmp_path / "study.toml", study("a", "b"))
    assert start("old", "provision", config, *where).wait(PATIENCE) == 0
    plan = toml(tmp_path / "plan.toml", study("a", "b", data={"label": "fever"}))
    joins = [
        ("join", kits / "clients" / name, "--data", cohort(tmp_path / f"{name}.csv", ord(name)))
        for name in "ab"
    ]
    processes = [start("new", "serve", kits / "coordinator", "--plan", plan, "--out", "run")]
    try:
        assert start("old", *joins[0]).wait(PATIENCE) == 1
        processes += [start("new", *each, "--stay", "--policy", policy) for each in joins]
        assert processes[0].wait(PATIENCE) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    alone = robfed.run(plan, out=tmp_path / "alone", transport="memory")
    assert weights(tmp_path / "run") == weights(alone.folder)
