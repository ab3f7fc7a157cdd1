"""How long a user waits: for help, and for the first round. And what a site's client weighs."""

import statistics
import subprocess
import tempfile
import time
from itertools import islice

from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import (
    ENVIRONMENT,
    ROBFED,
    follow_metrics,
    peak_mib,
    provision,
    running,
    serving,
)


def measure(bench: Bench) -> None:
    helps = [_help() for _ in range(bench.size(11, 1))]
    starts = [_first_round(bench, attempt) for attempt in range(bench.size(3, 1))]
    table(
        "Start-up",
        ["`--help`", "`run mnist-cleaning` to its first round's end", "`join`, 2.3 MiB of rows"],
        [[ms(statistics.median(helps)), ms(statistics.median(starts)), mib(_join(bench))]],
    )
    demos = [[_demo(bench, way) for way in ("memory", "grpc")] for _ in range(bench.size(3, 1))]
    ratio = statistics.median(grpc / memory for memory, grpc in demos)
    medians = [ms(statistics.median(each)) for each in zip(*demos, strict=True)]
    table("One round of the demo", ["in memory", "over gRPC", "ratio"], [[*medians, times(ratio)]])


def _demo(bench: Bench, transport: str) -> float:
    out, began = tempfile.mkdtemp(dir=bench.scratch), time.perf_counter()
    command = [*ROBFED, "run", "--set=rounds=1", f"--transport={transport}", f"--out={out}"]
    subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=True)
    return time.perf_counter() - began


def _help() -> float:
    began = time.perf_counter()
    subprocess.run([*ROBFED, "--help"], env=ENVIRONMENT, capture_output=True, check=True)
    return time.perf_counter() - began


def _first_round(bench: Bench, attempt: int) -> float:
    out, began = bench.scratch / str(attempt), time.perf_counter()
    with running([*ROBFED, "run", "mnist-cleaning", "--out", str(out)]) as process:
        next(follow_metrics(out, process))
        return time.perf_counter() - began


def _join(bench: Bench) -> float:
    one_site = "clients={count=1}", "defense=", "data.train=385", "data.validation=385"
    folder, _ = provision(bench, "mnist-cleaning", *one_site)
    with (
        running([*ROBFED, "join", f"{folder}/kits/clients/client-01"]) as client,
        serving(folder) as rounds,
    ):
        list(islice(rounds, 20))
        return peak_mib(client.pid)
