"""Tiny federations, as threads or as processes, and ways to compare what they leave behind."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from robfed.config.loading import load_config
from robfed.deployment import serving
from robfed.deployment.provisioning import provision
from robfed.simulation.running import simulate
from robfed_client.site import joining
from robfed_common.settings import files
from robfed_common.wire.identity import Identity
from robfed_server.run.observer import Observer

PATIENCE = 120  # seconds; only a failing test waits this long
LOOPBACK = "127.0.0.1"
ROBFED = Path(sys.executable).with_name("robfed")

CLEANING = ("task.kind=clean-labels", "data.validation=60", "data.label_noise=0.3")
FEDBOB = (*CLEANING, "algorithm.kind=rob-fedbob", "algorithm.inner_steps=2")
FEDSGD = ("algorithm.kind=fedsgd",)


def tiny(folder, *overrides, features=6):
    """Three classes in 240 rows. Overrides are written as for `--set`."""
    source = folder / f"rows-{features}.npz"
    if not source.exists():
        random = np.random.default_rng(0)
        labels = np.arange(240) % 3
        rows = random.normal(size=(3, features))[labels] + random.normal(size=(240, features))
        np.savez(source, X=rows, y=labels)
    table = {
        "rounds": 12,
        "data": {"source": str(source)},
        "clients": {"count": 5, "per_process": 5},
        "network": {"reconnect_wait": PATIENCE, "join_wait": PATIENCE, "deadline": PATIENCE},
        "output": {"report": False, "baselines": False},
    }
    return load_config(table, overrides)


def hostile(*attacks):
    """The override for one attacker of each kind. An attack may go on with more of its keys."""
    tables = (attack.partition(",") for attack in attacks)
    groups = ", ".join(f'{{attack = "{name}"{comma}{rest}}}' for name, comma, rest in tables)
    return f"clients.byzantine=[{groups}]"


def saved(config, folder):
    path = folder / "experiment.toml"
    path.write_text(files.to_toml(config))
    return path


def in_memory(config, out, **options):
    return simulate(config, out, transport="memory", **options)


def lines(path):
    """Of a JSON Lines file that may be growing."""
    whole = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in whole]


def events(out, kind):
    return [event for event in lines(out / "events.jsonl") if event["event"] == kind]


def rounds_done(out):
    return len(lines(out / "metrics.jsonl"))


def summary(out):
    return json.loads((out / "summary.json").read_text())


def statuses(out):
    return {client["name"]: client["status"] for client in summary(out)["clients"]}


def learned(out):
    """What must be the same, bit for bit, however the run was carried out."""
    with np.load(out / "model.npz") as model:
        arrays = {name: model[name].tobytes() for name in ("parameters", "outer")}
    history = [line | {"seconds": None} for line in lines(out / "metrics.jsonl")]
    return {"model": arrays, "history": history, "influence": lines(out / "influence.jsonl")}


def outcome(out):
    labels = {path.parent.name: path.read_text() for path in out.glob("clients/*/labels.csv")}
    return learned(out) | {"summary": summary(out) | {"seconds": None}, "labels": labels}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def in_thread(work, *args, **options):
    future = Future()

    def run():
        try:
            future.set_result(work(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def client_processes(parent=None):
    """Those that `robfed run` has started under `parent`, by the name of each one's first kit."""
    found = {}
    for child in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.NoSuchProcess, OSError):
            output = Path(f"/proc/{child.pid}/fd/2").readlink()
            if "robfed.simulation.client_process" in child.cmdline() and ".kits" in output.parts:
                found[output.stem] = child
    return found


class AtRound(Observer):
    """Acts between two rounds, while the coordinator waits."""

    def __init__(self, actions):
        self._actions = actions

    def measure(self, round_number, model, *, is_last):
        if round_number in self._actions:
            self._actions[round_number]()


class Commands:
    """Starts `robfed` processes, and ends those that are left."""

    def __init__(self, folder):
        self._folder, self._started = folder, []

    def __call__(self, *words):
        log = self._folder / f"command-{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [ROBFED, *map(str, words)],
                stderr=output,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )
        process.said = log.read_text
        self._started.append(process)
        return process

    def end(self):
        for process in self._started:
            process.kill()
            process.wait()


class Federation:
    """Provisioned kits. `serve` and `join` run on threads, over real sockets and TLS."""

    def __init__(self, config, folder, host=LOOPBACK):
        self.port, self.kits, self.out = free_port(), folder / "kits", folder / "served"
        self.home, self.config = self.kits / "coordinator", config
        self.names = provision(config, [host], self.port, self.kits, "robfed")

    def kit(self, name):
        return self.kits / "clients" / name

    def serve(self, **options):
        return in_thread(serving.serve, self.home, self.out, bind=LOOPBACK, **options)

    def join(self, name, **options):
        home = self.kit(name)
        return in_thread(joining.join, joining.open_kit(home, **options), Identity.load(home), home)


def finish(*futures):
    for future in futures:
        future.result(PATIENCE)
