"""`mnist-cleaning` beside a lower bound: its matrix products on all cores, plus transport.

The same run says how many rounds the example needs on slow links.
"""

import os
import statistics

from benchmarks.speed import slow_links
from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import CPU_HEADINGS, echo, program, race

from robfed_common.files.storage import whole_lines

EXCHANGES_PER_ROUND = 11


def measure(bench: Bench) -> None:
    rounds, cores = bench.size(28, 1), os.cpu_count() or 1
    out = bench.scratch / "run"
    records = race(
        {
            "run": program("federation", out, "mnist-cleaning"),
            "products": program("products"),
            "echo": echo(bench, "mutual", bench.size(16, 2), 7850),
        },
        turns=bench.size(7, 1),  # with the warm-up, just over the example's 200 rounds
        rounds={"run": rounds, "products": rounds // 8 + 1, "echo": rounds * 2},
    )
    run = records["run"]
    products = [time / cores for time in records["products"].times]
    transport = [time * EXCHANGES_PER_ROUND for time in records["echo"].times]
    ratios = [a / (b + c) for a, b, c in zip(run.times, products, transport, strict=True)]
    table(
        "A round of mnist-cleaning",
        ["robfed", "products", "bare transport", "of their sum", *CPU_HEADINGS, "a client"],
        [
            [
                ms(run.time),
                ms(statistics.median(products)),
                ms(statistics.median(transport)),
                times(statistics.median(ratios)),
                *map(ms, run.cpu_times),
                mib(run.client_mib),
            ]
        ],
    )
    slow_links.time_to_accuracy(bench, whole_lines(out / "metrics.jsonl"))
