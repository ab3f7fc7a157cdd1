"""A study of four CSV files, from the command to the report, beside the same on the pooled rows."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import tomli_w
from benchmarks.speed.bench import Bench, ms, table, times
from benchmarks.speed.race import ENVIRONMENT, ROBFED, Command, program

SITES = ("east", "north", "south", "west")
STUDIES = {
    "logistic": {"data": {"label": "died", "ignore": ["days"]}, "task": "glm"},
    "Cox": {"data": {"label": "died"}, "task": {"kind": "cox", "time": "days"}},
}
# Each model's peers, and how many turns they take.
PEERS = {
    "logistic": {"statsmodels": 3, "statsmodels, with no rank check": 2},
    "Cox": {"lifelines": 2},
}


class Spent(NamedTuple):
    """Seconds on the clock, and of CPU in all the processes."""

    wall: float
    cpu: float


def measure(bench: Bench) -> None:
    rows = bench.size(250_000, 5000)
    files = [write_site(bench.scratch / f"{name}.csv", rows, at) for at, name in enumerate(SITES)]
    table(
        f"A study of four CSV files of {rows:,} rows",
        ["model", "robfed", "pooled", "ratio", "ratio of CPU", "largest gap, in standard errors"],
        [row for model in STUDIES for row in _race(bench, model, files)],
    )


def write_site(path: Path, rows: int, seed: int) -> Path:
    """Writes 50 covariates: 40 measurements, one of them with gaps, 7 flags and 3 of words."""
    random = np.random.default_rng(seed)
    scores, flags = random.normal(size=(40, rows)), 1 * (random.random((7, rows)) < 0.3)
    words = random.choice(["low", "middle", "high"], (3, rows))
    risk = np.linspace(-0.2, 0.2, 40) @ scores + 0.3 * flags[0] + 0.4 * (words[0] == "high")
    death, end = random.exponential(900 * np.exp(-risk)), random.uniform(30, 1000, rows)
    columns = {f"lab_{at}": (at + each).round(4) for at, each in enumerate(scores)}
    columns["lab_1"][random.random(rows) < 0.02] = np.nan
    columns |= {f"flag_{at}": each for at, each in enumerate(flags)}
    columns |= {f"grade_{at}": each for at, each in enumerate(words)}
    columns |= {"days": np.ceil(np.minimum(death, end)).astype(int), "died": 1 * (death < end)}
    duckdb.from_df(pd.DataFrame(columns)).write_csv(str(path))  # far sooner than pandas does
    return path


def _race(bench: Bench, model: str, files: list[Path]) -> Iterator[list[str]]:
    """Yields a row for each peer. Its last cell is the largest gap between their estimates."""
    sites = [{"name": file.stem, "file": str(file)} for file in files]
    config = bench.scratch / "study.toml"
    config.write_text(tomli_w.dumps(STUDIES[model] | {"clients": {"sites": sites}}))
    ours, theirs = [], {peer: [] for peer in PEERS[model]}
    for turn in range(bench.size(max(PEERS[model].values()), 1)):
        out = Path(tempfile.mkdtemp(dir=bench.scratch))
        ours.append(_spent([*ROBFED, "run", str(config), f"--out={out}"]))
        for peer, turns in theirs.items():
            if turn < PEERS[model][peer]:
                estimates = bench.scratch / f"{peer}.csv"
                turns.append(_spent(program("pooled_study", peer, estimates, *files)))
    for peer, turns in theirs.items():
        paths = out / "estimates.csv", bench.scratch / f"{peer}.csv"
        own, other = (pd.read_csv(path, index_col=0) for path in paths)
        gaps = (own.estimate - other.estimate).abs() / own.std_error
        yield [
            f"{model}, beside {peer}",
            *(ms(statistics.median(each.wall for each in side)) for side in (ours, turns)),
            *map(times, np.median(np.divide(ours[: len(turns)], turns), axis=0)),
            f"{gaps.max(skipna=False):.0e}",
        ]


def _spent(command: Command) -> Spent:
    """Runs a command with every core open to it, as a user would."""
    environment = {k: v for k, v in ENVIRONMENT.items() if not k.endswith("_NUM_THREADS")}
    before, began = os.times(), time.perf_counter()
    subprocess.run(command, env=environment, capture_output=True, check=True)
    wall, after = time.perf_counter() - began, os.times()
    return Spent(wall, sum(after[2:4]) - sum(before[2:4]))
