"""Exchanges and time to a given test accuracy. Times are beside Flower's, on the same shards."""

import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import psutil
from benchmarks.speed.bench import Bench, ms, table, times
from benchmarks.speed.race import (
    CONTENDERS,
    ENVIRONMENT,
    ROBFED,
    follow_metrics,
    free_port,
    program,
    running,
    untimed,
)

import robfed
from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles

CONFIGS = {"linear": CONTENDERS / "mnist.toml", "cnn": CONTENDERS / "mnist-cnn.toml"}
GOALS = {"linear": 0.915, "cnn": 0.97}
# Flower's best strategy and step size, as `--only flower-tuning` finds them.
FLOWER = {"linear": ("FedAvg", 1.0), "cnn": ("FedAdam(0.004)", 0.05)}


class Finish(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all the processes
    rounds: int

    def __str__(self) -> str:
        return f"{ms(self.seconds)}, {ms(self.cpu_seconds)} of CPU, {self.rounds} rounds"


def measure_exchanges(bench: Bench) -> None:
    goal, counts = _goal(bench, "linear"), []
    for run in _seeds(bench, CONFIGS["linear"], "rounds=14"):
        counts.append(next(line["exchanges"] for line in run.history if line["accuracy"] >= goal))
    table("Exchanges to an accuracy, on all of MNIST", ["accuracy", "by seed"], [[goal, counts]])


def measure_cleaning(bench: Bench) -> None:
    defaults = "algorithm=", "defense.rule=", "defense.before="
    runs = _seeds(bench, "mnist-cleaning", *defaults, *["rounds=2"] * bench.quick)
    names = "accuracy", "noise_auc", "noise_f1"
    scores = [f"{mean(run.metrics[name] for run in runs):.4f}" for name in names]
    row = [[run.summary["exchanges"] for run in runs], *scores]
    table("`mnist-cleaning` under the defaults", ["exchanges in all, by seed", *names], [row])


def measure_time(model: str, bench: Bench) -> None:
    _write_shards(bench)
    goal = _goal(bench, model)
    ours, theirs = _robfed(bench, model, goal), _flower(bench, model, goal)
    ratios = times(theirs.seconds / ours.seconds), times(theirs.cpu_seconds / ours.cpu_seconds)
    heading = ["model", "accuracy", "robfed", "Flower", "its best", "ratio", "ratio of CPU"]
    row = [model, goal, ours, theirs, "{} at {}".format(*FLOWER[model]), *ratios]
    table("From the command to an accuracy", heading, [row])


def tune_flower(bench: Bench) -> None:
    _write_shards(bench)
    rows = []
    for model in GOALS:
        tuning = program("fedavg", bench.scratch, model, _goal(bench, model), python=bench.peers)
        rows.append([model, *subprocess.check_output(tuning, env=ENVIRONMENT, text=True).split()])
    table("Flower's fewest rounds", ["model", "strategy", "step size"], rows)


def _goal(bench: Bench, model: str) -> float:
    return 0.5 if bench.quick else GOALS[model]


def _seeds(bench: Bench, source: str | Path, *settings: str) -> list[robfed.Result]:
    quiet = "output.baselines=false", "output.report=false"
    configs = (
        load_config(source, [*settings, *quiet, f"seed={n}"]) for n in range(bench.size(3, 1))
    )
    return untimed(bench, configs)


def _write_shards(bench: Bench) -> None:
    """Flower's clients get their rows ready to use. robfed reads and deals MNIST on the clock."""
    config = load_config(CONFIGS["linear"])
    dataset = build_dataset(config, Roles.of(config.clients, config.seed, ()))
    parts = {name: shard.train for name, shard in dataset.shards.items()} | {"test": dataset.test}
    for name, rows in parts.items():
        np.savez(bench.scratch / name, X=rows.features, y=rows.labels.codes.astype(int))


def _robfed(bench: Bench, model: str, goal: float) -> Finish:
    out, began = bench.scratch / model, time.perf_counter()
    with running([*ROBFED, "run", str(CONFIGS[model]), f"--out={out}"]) as process:
        scores = (line.get("accuracy", 0) for line in follow_metrics(out, process))
        return _reach(goal, scores, began, process.pid)


def _flower(bench: Bench, model: str, goal: float) -> Finish:
    arguments = bench.pems, free_port(), model, *FLOWER[model], bench.scratch
    began = time.perf_counter()
    with running(program("flower_training", *arguments, python=bench.peers)) as process:
        return _reach(goal, map(float, process.stdout), began, process.pid)


def _reach(goal: float, accuracies: Iterable[float], began: float, pid: int) -> Finish:
    for rounds, accuracy in enumerate(accuracies, 1):
        if accuracy >= goal:
            seconds, parent = time.perf_counter() - began, psutil.Process(pid)
            family = parent, *parent.children(recursive=True)
            return Finish(seconds, sum(sum(each.cpu_times()[:2]) for each in family), rounds)
    raise RuntimeError(f"The run ended short of an accuracy of {goal}.")
