"""How long a user waits: for help, and for the first round."""

import statistics
import subprocess
import time

from benchmarks.speed.bench import Bench, ms, table
from benchmarks.speed.race import ENVIRONMENT, ROBFED, follow_metrics, running


def measure(bench: Bench) -> None:
    helps = [_help() for _ in range(bench.size(11, 1))]
    starts = [_first_round(bench, attempt) for attempt in range(bench.size(3, 1))]
    table(
        "Start-up",
        ["`robfed --help`", "`robfed run mnist-cleaning`, until 16 clients have finished a round"],
        [[ms(statistics.median(helps)), ms(statistics.median(starts))]],
    )


def _help() -> float:
    began = time.perf_counter()
    subprocess.run([*ROBFED, "--help"], env=ENVIRONMENT, capture_output=True, check=True)
    return time.perf_counter() - began


def _first_round(bench: Bench, attempt: int) -> float:
    out, began = bench.scratch / str(attempt), time.perf_counter()
    with running([*ROBFED, "run", "mnist-cleaning", "--out", str(out)]) as process:
        next(follow_metrics(out, process))
        return time.perf_counter() - began
