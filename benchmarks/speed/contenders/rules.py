"""`robfed.aggregate`, checks included, against the fastest way that each peer has for a rule.

Usage, in the peers' environment: rules CLIENTSxFLOATS...
"""

import importlib
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from benchmarks.speed.bench import ms, table, times
from flwr.server.strategy import aggregate as flower

import robfed

# Skips ByzFL's top-level module, which imports torchvision and seaborn for its training harness.
sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
byzfl: Any = importlib.import_module("byzfl.aggregators")

TURNS = 3
TURN_SECONDS, SLOW_SECONDS = 0.02, 0.2
ACCURACY = 1e-4  # ByzFL's geometric median takes the steps it needs to get this near the true one

Work = Callable[[], Any]


def replies(clients: int, floats: int, hostile: int) -> np.ndarray:
    """A shared gradient under noise of unequal size, and attackers that send its opposite."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((clients, floats), np.float32)
    rows *= random.uniform(0.5, 1.5, (clients, 1)).astype(np.float32)
    rows += random.standard_normal(floats, np.float32)
    rows[:hostile] = 0.1 * rows[:hostile] - 3 * rows[hostile:].mean(axis=0)
    return rows


def byzfl_rules(rows: np.ndarray, f: int) -> dict[str, Callable[[Any], Any]]:
    median, nnm, bucketing = converged_median(rows), byzfl.NNM(f), byzfl.Bucketing(2)
    after_nnm, after_buckets = converged_median(nnm(rows)), converged_median(bucketing(rows))
    rough = byzfl.GeometricMedian()

    def clipped_filter(x: Any) -> Any:
        return byzfl.CAF(f)(byzfl.ARC(f)(1 * x))  # ARC overwrites its input

    return {
        "mean": byzfl.Average(),
        "median": byzfl.Median(),
        "trimmed-mean": byzfl.TrMean(f),
        "geometric-median": median,
        "krum": byzfl.Krum(f),
        "multi-krum": byzfl.MultiKrum(f),
        "centered-clipping": lambda x: byzfl.CenteredClipping(L=3)(x),
        "caf": byzfl.CAF(f),
        "nnm + geometric-median": lambda x: after_nnm(nnm(x)),
        "nnm + geometric-median, ByzFL at its default 3 steps": lambda x: rough(nnm(x)),
        "bucketing + geometric-median": lambda x: after_buckets(bucketing(x)),
        "arc + caf": clipped_filter,
        "spectral-trim, beside ByzFL's ARC + CAF": clipped_filter,
    }


def converged_median(points: np.ndarray) -> Any:
    truth = robfed.aggregate(points, "geometric-median")
    for steps in (3, 4, 6, 8, 11, 15, 20, 30):
        rule = byzfl.GeometricMedian(T=steps)
        if np.linalg.norm(rule(points) - truth) <= ACCURACY * np.linalg.norm(truth):
            break
    return rule


def flower_rules(rows: np.ndarray, f: int) -> dict[str, Work]:
    results = [([row], 1) for row in rows]
    return {
        "mean": partial(flower.aggregate, results),
        "median": partial(flower.aggregate_median, results),
        "trimmed-mean": partial(flower.aggregate_trimmed_avg, results, f / len(rows)),
        "krum": partial(flower.aggregate_krum, results, f, 0),
        "multi-krum": partial(flower.aggregate_krum, results, f, len(rows) - f),
    }


def clock(work: Work) -> float:
    """CPU seconds for one call, on one thread."""
    began, calls = time.process_time(), 0
    while (taken := time.process_time() - began) < TURN_SECONDS:
        work()
        calls += 1
    return taken / calls


def fastest(*works: Work) -> Work:
    """Times each way twice, unless it is too slow for a first call's costs to matter."""

    def least(work: Work) -> float:
        first = clock(work)
        return first if first > SLOW_SECONDS else min(first, clock(work))

    return min(works, key=least)


def compare(clients: int, floats: int) -> dict[str, str]:
    hostile = (clients - 1) // 4
    rows, cells = replies(clients, floats, hostile), {}
    flowers = flower_rules(rows, hostile)
    for name, theirs in byzfl_rules(rows, hostile).items():
        *before, rule = name.partition(",")[0].split(" + ")
        works = [
            partial(robfed.aggregate, rows, rule, before=before, max_byzantine=hostile),
            fastest(partial(theirs, rows), partial(theirs, torch.from_numpy(rows))),
            *([flowers[name]] if name in flowers else []),
        ]
        turns = [[clock(work) for work in works] for _ in range(TURNS)]
        ratios = (statistics.median(t[at] / t[0] for t in turns) for at in range(1, len(works)))
        ours = statistics.median(turn[0] for turn in turns)
        cells[name] = f"{ms(ours)}, {' / '.join(map(times, ratios))}"
    return cells


if __name__ == "__main__":
    shapes = [tuple(map(int, shape.split("x"))) for shape in sys.argv[1:]]
    columns = [compare(*shape) for shape in shapes]
    table(
        "Aggregation: robfed's time, then how many times as long ByzFL / Flower take",
        ["rule", *(f"{clients} × {floats:,}" for clients, floats in shapes)],
        ([name, *(column[name] for column in columns)] for name in columns[0]),
    )
