"""A provisioned federation, driven through the `robfed` command."""

import json
import os
import shutil
import subprocess
import sys
import time
import tomllib

import numpy as np
import tomli_w

import robfed
from robfed.cli.commands import app
from robfed.deployment.console import Console, as_table
from robfed_common.errors import RunError
from support.harness import free_port

PATIENCE = 300  # seconds, for anything that should happen, however busy the machine
QUIET = {"report": False, "baselines": False}

# Clients keep private state in this task, so a lost or repeated request would show in the model.
CLEANING = {
    "rounds": 8,
    "data": {"source": "digits", "train": 240, "validation": 90, "label_noise": 0.3},
    "task": {"kind": "clean-labels"},
    "algorithm": {"kind": "rob-fedbob"},
    "defense": {"rule": "median", "max_byzantine": 1},
    "clients": {"count": 3},
    "output": QUIET,
}


def command(*arguments):
    """In this process, which is much cheaper than another. Errors arrive as exceptions."""
    app([str(argument) for argument in arguments], standalone_mode=False)


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return result


def write_table(path, seed):
    random = np.random.default_rng(seed)
    dose, age = random.normal(size=(2, 60))
    rows = (f"{d:.3f},{a:.3f},{'well' if d > a else 'ill'}" for d, a in zip(dose, age, strict=True))
    path.write_text("\n".join(["dose,age,outcome", *rows]) + "\n")
    return path


def sites(*names):
    """A configuration whose files need not exist."""
    return {
        "data": {"label": "outcome"},
        "algorithm": {"kind": "fedsgd"},
        "clients": {"sites": [{"name": name, "file": f"{name}.csv"} for name in names]},
        "output": QUIET,
    }


def hostile_sites(folder, *byzantine):
    """Three sites whose files exist, with these attackers."""
    config = sites("north", "south", "east") | {"rounds": 10}
    for seed, site in enumerate(config["clients"]["sites"]):
        site["file"] = str(write_table(folder / site["file"], seed))
    config["clients"]["byzantine"] = list(byzantine)
    return config


def weights(run):
    with np.load(run / "model.npz") as model:
        return model["coef"].tobytes(), model["intercept"].tobytes()


class Federation:
    def __init__(self, folder, config, *options, host="127.0.0.1"):
        folder.mkdir(exist_ok=True)
        self.folder, self.port, self.processes = folder, free_port(), []
        self.config, self.kits, self.out = folder / "config.toml", folder / "kits", folder / "run"
        self.home = self.kits / "coordinator"
        self.config.write_text(tomli_w.dumps(config))
        where = ["--host", host, "--port", self.port, "--out", self.kits]
        command("provision", self.config, *where, *options)

    @property
    def names(self):
        return list(tomllib.loads((self.home / "members.toml").read_text())["members"])

    def kit(self, name):
        return self.kits / "clients" / name

    def serve(self, *options, inside=()):
        return self._start(inside, "serve", self.home, "--out", self.out, *options)

    def join(self, name, *options, inside=()):
        return self._start(inside, "join", self.kit(name), *options)

    def start(self, *arguments):
        return self._start((), *arguments)

    def hand_over(self, name, to):
        """A copy of a kit, as its site would get it."""
        return shutil.copytree(self.kit(name), to)

    def simulated(self):
        """The folder of the same run, made in one process."""
        config = tomllib.loads(self.config.read_text())
        robfed.run(config, out=self.folder / "simulated", transport="memory")
        return self.folder / "simulated"

    def status(self, *, insecure=False):
        """None while the coordinator does not answer."""
        try:
            console = Console.open(self.home, f"127.0.0.1:{self.port}", insecure=insecure)
            return as_table(console.status())
        except RunError:
            return None

    def client(self, name):
        clients = (self.status() or {}).get("clients", ())
        return next((client for client in clients if client["name"] == name), {})

    def lines(self, log):
        path = self.out / f"{log}.jsonl"
        whole = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole]

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(process.args, process.log.read_text(), sep="\n")  # shown if the test failed

    def _start(self, inside, *arguments):
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*inside, sys.executable, "-m", "robfed", *map(str, arguments)],
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        process.log = log
        self.processes.append(process)
        return process
