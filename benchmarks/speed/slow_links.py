"""`provision`, `serve` and 16 times `join`, with every client behind a slow link of its own."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

from benchmarks.speed.bench import Bench, ms, table
from benchmarks.speed.race import (
    CONTENDERS,
    ROBFED,
    free_port,
    program,
    provision,
    running,
    serving,
)

import robfed
from robfed.config.loading import load_config

ROUND_TRIP = 0.05
MEGABITS = 100
DEFENDED = CONTENDERS / "defended.toml"
TRAINING = "algorithm=", "data.train=1000", "output={evaluate_every=40, baselines=false}"
METHODS = {"Rob-FedBOB as published": [], "the default": ["algorithm=", "defense="]}


def measure(bench: Bench) -> None:
    _time_to_accuracy(bench)
    _sixteen_bits(bench)


def _time_to_accuracy(bench: Bench) -> None:
    accuracy = 0.1 if bench.quick else 0.87
    fewer = ["clients={count=3}", "defense.max_byzantine=0"] if bench.quick else []
    rows = []
    for name, overrides in METHODS.items():
        with closing(_rounds(bench, "mnist-cleaning", *overrides, *fewer)) as rounds:
            line = next((line for line in rounds if line["accuracy"] >= accuracy), None)
        reached = line and [ms(line["seconds"]), line["round"], line["exchanges"]]
        rows.append([name, *(reached or ["never", "", ""])])
    table(
        f"mnist-cleaning to an accuracy of {accuracy}, with round trips of {ms(ROUND_TRIP)}",
        ["method", "time", "rounds", "exchanges"],
        rows,
    )


def _sixteen_bits(bench: Bench) -> None:
    """Few clients, so that the links are what is slow, not the cores that they share."""
    hidden, rows = bench.size(1258, 2), []
    for name, switch in {"float32": "false", "bfloat16": "true"}.items():
        model = "task.model=mlp", f"task.hidden={hidden}", f"network.bfloat16={switch}"
        light = "clients.count=5", "data.train=50", "output.evaluate_every=1000", "rounds=9"
        ends = [line["seconds"] for line in _rounds(bench, DEFENDED, *model, *light)]
        trained = load_config(DEFENDED, [*model, *TRAINING, f"rounds={bench.size(40, 1)}"])
        result = robfed.run(trained, out=bench.scratch / name, transport="memory")
        period = statistics.median(b - a for a, b in pairwise(ends))
        rows.append([name, ms(period), f"{result.metrics['accuracy']:.4f}"])
    table(
        f"An MLP of {795 * hidden + 10:,} floats on links of {MEGABITS} Mbit/s",
        ["wire", "round", "accuracy after 40 rounds"],
        rows,
    )


def _rounds(bench: Bench, config: str | Path, *overrides: str) -> Iterator[dict[str, float]]:
    (folder, port), relay = provision(bench, config, *overrides), free_port()
    with ExitStack() as stack:
        stack.enter_context(running(program("relay", relay, port, ROUND_TRIP, MEGABITS)))
        for kit in (folder / "kits" / "clients").iterdir():
            join = ["join", str(kit), f"--coordinator=127.0.0.1:{relay}"]
            stack.enter_context(running([*ROBFED, *join]))
        yield from stack.enter_context(serving(folder))
