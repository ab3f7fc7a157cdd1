"""A study of four CSV files, from the command to the report, beside the same on the pooled rows."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomli_w
from benchmarks.speed.bench import Bench, ms, table, times
from benchmarks.speed.race import ENVIRONMENT, ROBFED, Command, program

SITES = ("east", "north", "south", "west")
STUDIES = {
    "logistic": ("statsmodels", {"data": {"label": "died", "ignore": ["days"]}, "task": "glm"}),
    "Cox": ("lifelines", {"data": {"label": "died"}, "task": {"kind": "cox", "time": "days"}}),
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
        [_race(bench, name, files) for name in STUDIES],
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
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def _race(bench: Bench, name: str, files: list[Path]) -> list[str]:
    peer, settings = STUDIES[name]
    sites = [{"name": file.stem, "file": str(file)} for file in files]
    config, pooled = bench.scratch / "study.toml", bench.scratch / "pooled.csv"
    config.write_text(tomli_w.dumps(settings | {"clients": {"sites": sites}}))
    turns = []
    for _ in range(bench.size(3, 1)):
        out = Path(tempfile.mkdtemp(dir=bench.scratch))
        own = _spent([*ROBFED, "run", str(config), f"--out={out}"])
        turns.append((own, _spent(program("pooled_study", peer, pooled, *files))))
    ours, theirs = (pd.read_csv(each, index_col=0) for each in (out / "estimates.csv", pooled))
    gaps = (ours.estimate - theirs.estimate).abs() / ours.std_error
    return [
        f"{name}, beside {peer}",
        *(ms(statistics.median(each.wall for each in side)) for side in zip(*turns, strict=True)),
        times(statistics.median(own.wall / other.wall for own, other in turns)),
        times(statistics.median(own.cpu / other.cpu for own, other in turns)),
        f"{gaps.max(skipna=False):.0e}",
    ]


def _spent(command: Command) -> Spent:
    """Runs a command with every core open to it, as a user would."""
    environment = {k: v for k, v in ENVIRONMENT.items() if not k.endswith("_NUM_THREADS")}
    before, began = os.times(), time.perf_counter()
    subprocess.run(command, env=environment, capture_output=True, check=True)
    wall, after = time.perf_counter() - began, os.times()
    return Spent(wall, sum(after[2:4]) - sum(before[2:4]))
