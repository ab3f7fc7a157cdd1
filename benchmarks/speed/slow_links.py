"""`provision`, `serve` and 16 times `join`, with every client behind a slow link of its own."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice, pairwise
from operator import itemgetter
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
    untimed,
)

from robfed.config.loading import load_config

ROUND_TRIP = 0.05
MEGABITS = 100
DEFENDED = CONTENDERS / "defended.toml"
TRAINING = "algorithm=", "data.train=1000", "output={evaluate_every=40, baselines=false}"
PACED_ROUNDS = 9


def time_to_accuracy(bench: Bench, published: Iterable[dict[str, float]]) -> None:
    """`published` has the metrics of `mnist-cleaning` as it stands, from a run on fast links.

    That takes hundreds of rounds which are all alike, so only a few are played on slow links.
    """
    accuracy = 0.1 if bench.quick else 0.87
    fewer = ["clients={count=3}", "defense.max_byzantine=0"] if bench.quick else []

    def row(lines: Iterable[dict[str, float]], seconds: Callable[..., float]) -> list[object]:
        line = next((line for line in lines if line["accuracy"] >= accuracy), None)
        return [ms(seconds(line)), line["round"], line["exchanges"]] if line else ["never", "", ""]

    pace = _pace(bench, "mnist-cleaning", *fewer)
    rows = [
        [
            f"Rob-FedBOB as published, at the {ms(pace)} a round of its first {PACED_ROUNDS}",
            *row(published, lambda line: pace * line["round"]),
        ]
    ]
    with closing(_rounds(bench, "mnist-cleaning", "algorithm=", "defense=", *fewer)) as rounds:
        rows.append(["the default", *row(rounds, itemgetter("seconds"))])
    table(
        f"mnist-cleaning to an accuracy of {accuracy}, with round trips of {ms(ROUND_TRIP)}",
        ["method", "time", "rounds", "exchanges"],
        rows,
    )


def measure(bench: Bench) -> None:
    """Few clients, so that the links are what is slow, not the cores that they share."""
    hidden = bench.size(1258, 2)
    wires = {
        name: ["task.model=mlp", f"task.hidden={hidden}", f"network.bfloat16={switch}"]
        for name, switch in {"float32": "false", "bfloat16": "true"}.items()
    }
    light = "clients.count=5", "data.train=50", "output.evaluate_every=1000"
    paces = [_pace(bench, DEFENDED, *model, *light) for model in wires.values()]
    training = *TRAINING, f"rounds={bench.size(40, 1)}"
    runs = untimed(bench, (load_config(DEFENDED, [*model, *training]) for model in wires.values()))
    table(
        f"An MLP of {795 * hidden + 10:,} floats on links of {MEGABITS} Mbit/s",
        ["wire", "round", "accuracy after 40 rounds"],
        zip(wires, map(ms, paces), (f"{run.metrics['accuracy']:.4f}" for run in runs), strict=True),
    )


def _pace(bench: Bench, config: str | Path, *overrides: str) -> float:
    """Returns the median time of the first few rounds."""
    with closing(_rounds(bench, config, *overrides)) as rounds:
        ends = [line["seconds"] for line in islice(rounds, PACED_ROUNDS)]
    return statistics.median(b - a for a, b in pairwise(ends))


def _rounds(bench: Bench, config: str | Path, *overrides: str) -> Iterator[dict[str, float]]:
    (folder, port), relay = provision(bench, config, *overrides), free_port()
    with ExitStack() as stack:
        stack.enter_context(running(program("relay", relay, port, ROUND_TRIP, MEGABITS)))
        for kit in (folder / "kits" / "clients").iterdir():
            join = ["join", str(kit), f"--coordinator=127.0.0.1:{relay}"]
            stack.enter_context(running([*ROBFED, *join]))
        yield from stack.enter_context(serving(folder))
