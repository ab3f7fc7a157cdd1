"""How a defended round's time and memory grow with the clients, the rows and the model."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import CONTENDERS, CPU_HEADINGS, federation, race
from threadpoolctl import threadpool_limits

import robfed

ROWS_PER_CLIENT = 50
PROCESSES = 8


def measure(bench: Bench) -> None:
    counts = (8,) if bench.quick else (16, 160, 256, 1000)
    _series(bench, "clients", {count: _with_clients(count) for count in counts}, rounds=3)
    rows = (100,) if bench.quick else (5000, 50_000)
    _series(bench, "rows", {count: [f"data.train={count}"] for count in rows}, rounds=10)
    hidden = (2,) if bench.quick else (126, 1258, 12_580)
    _series(bench, "floats", {795 * units + 10: _with_model(units) for units in hidden}, rounds=1)
    largest = {795 * hidden[-1] + 10: [*_with_model(hidden[-1]), "algorithm="]}
    _series(bench, "floats, under the default algorithm", largest, rounds=1)
    _rules_alone((8,) if bench.quick else (1000, 2000, 4000))


def _rules_alone(counts: Sequence[int]) -> None:
    """Beyond the federations that fit on one machine, the rule is what grows."""

    def clock(rule: str, count: int) -> str:
        replies = np.random.default_rng(0).standard_normal((count, 7850), np.float32)
        began = time.perf_counter()
        robfed.aggregate(replies, rule)
        return ms(time.perf_counter() - began)

    rules = "spectral-trim", "trimmed-mean"
    with threadpool_limits(1):
        rows = [[f"{count:,}", *(clock(rule, count) for rule in rules)] for count in counts]
    table("A rule alone, on 7,850 floats", ["clients", *rules], rows)


def _with_clients(count: int) -> list[str]:
    hostile = count // 8
    return [
        f"clients.count={count}",
        f"clients.per_process={-(-(count - hostile) // PROCESSES)}",
        f"clients.byzantine=[{{count={hostile}, attack='label-flip'}}]",
        f"data.train={ROWS_PER_CLIENT * (count - hostile)}",
    ]


def _with_model(hidden: int) -> list[str]:
    """Few rows and no test scores, so that the model's size is what costs."""
    model = ["task.model=mlp", f"task.hidden={hidden}", "network.deadline=600"]
    return [*model, "data.train=160", "output.evaluate_every=1000000"]


def _series(bench: Bench, what: str, settings: Mapping[int, Sequence[str]], rounds: int) -> None:
    fewer = ["clients.count=5"] if bench.quick else []
    commands = {
        f"{size:,}": federation(bench, CONTENDERS / "defended.toml", *fewer, *overrides)
        for size, overrides in settings.items()
    }
    records = race(commands, turns=bench.size(4, 1), rounds=rounds)
    first = next(iter(records.values()))
    table(
        f"A defended round, by {what}",
        [what, "round", "of the first", *CPU_HEADINGS, "the server", "a client process"],
        (
            [
                size,
                ms(record.time),
                times(record.over(first)),
                *map(ms, record.cpu_times),
                mib(record.server_mib),
                mib(record.client_mib),
            ]
            for size, record in records.items()
        ),
    )
