"""From the command to a given test accuracy, beside Flower's FedAvg on the same shards."""

import subprocess
import time
from collections.abc import Iterable

import numpy as np
from benchmarks.speed.bench import Bench, ms, table, times
from benchmarks.speed.race import (
    CONTENDERS,
    ENVIRONMENT,
    ROBFED,
    ROOT,
    follow_metrics,
    free_port,
    program,
    running,
)

from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles

CONFIG = CONTENDERS / "mnist.toml"
CNN = f"task={{kind='custom', factory='{ROOT}/examples/cnn.py:Cnn'}}"

# The accuracy to reach, and robfed's settings.
CASES = {
    "linear": (0.915, []),
    "cnn": (0.97, [CNN, "algorithm={kind='sgd', local_steps=20, momentum=0}"]),
}


def measure(bench: Bench) -> None:
    _write_shards(bench)
    rows = []
    for model, (accuracy, settings) in CASES.items():
        goal = 0.5 if bench.quick else accuracy
        ours, (theirs, step_size) = (
            _robfed(bench, model, goal, settings),
            _flower(bench, model, goal),
        )
        spelled = [f"{ms(seconds)}, {rounds} rounds" for seconds, rounds in (ours, theirs)]
        rows.append([model, goal, *spelled, step_size, times(theirs[0] / ours[0])])
    heading = ["model", "accuracy", "robfed", "Flower", "its step size", "ratio"]
    table("From the command to an accuracy", heading, rows)


def _write_shards(bench: Bench) -> None:
    """Flower's clients get their rows ready to use. robfed reads and deals MNIST on the clock."""
    config = load_config(CONFIG)
    dataset = build_dataset(config, Roles.of(config.clients, config.seed, ()))
    parts = {name: shard.train for name, shard in dataset.shards.items()} | {"test": dataset.test}
    for name, rows in parts.items():
        np.savez(bench.scratch / name, X=rows.features, y=rows.labels.codes.astype(int))


def _robfed(bench: Bench, model: str, goal: float, settings: list[str]) -> tuple[float, int]:
    out, began = bench.scratch / model, time.perf_counter()
    command = [*ROBFED, "run", str(CONFIG), f"--out={out}", *(f"--set={s}" for s in settings)]
    with running(command) as process:
        return _reach(goal, (line["accuracy"] for line in follow_metrics(out, process)), began)


def _flower(bench: Bench, model: str, goal: float) -> tuple[tuple[float, int], str]:
    tuning = program("fedavg", bench.scratch, model, goal, python=bench.peers)
    step_size = subprocess.check_output(tuning, env=ENVIRONMENT, text=True).strip()
    arguments = bench.pems, free_port(), model, step_size, bench.scratch
    began = time.perf_counter()
    with running(program("flower_training", *arguments, python=bench.peers)) as process:
        return _reach(goal, map(float, process.stdout), began), step_size


def _reach(goal: float, accuracies: Iterable[float], began: float) -> tuple[float, int]:
    for rounds, accuracy in enumerate(accuracies, 1):
        if accuracy >= goal:
            return time.perf_counter() - began, rounds
    raise RuntimeError(f"The run ended short of an accuracy of {goal}.")
