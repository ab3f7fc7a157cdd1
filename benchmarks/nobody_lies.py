"""What the default defence costs honest sites, through `robfed sweep`.

    python benchmarks/nobody_lies.py [NAME...] [--out DIR] [--jobs N]

A NAME picks the settings whose names start with it. It prints the points of accuracy / AUC that
are lost against the plain mean, on average and in the worst seed. Tables come from $ROBFED_DATA.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from worst_case import SOURCES, TABLES

QUIET = ["output.evaluate_every=1000000", "output.baselines=false", "output.report=false"]
HONEST = ["mnist-siege", "data.reference=", "clients.byzantine=[]"]

# Each class's rows among 2,000, from the rarest. Of the images, 8 and 6 are the hardest classes.
CLASSES = {
    "adult": {">50K": 480, "<=50K": 1520},
    "bank": {"yes": 230, "no": 1770},
    "magic": {"h": 700, "g": 1300},
    "mnist": dict.fromkeys("8012345679", 200),
    "fashion": dict.fromkeys("6012345789", 200),
}
STROKE = ["AGE", "SEX", "RCONSC", "RSBP", "RATRIAL", "RDELAY", "STYPE", "RXASP", "RXHEP"]


def held_by_two(source: str, narrow: str) -> list[str]:
    """Returns settings in which two sites hold all of one class, and all share the others."""

    def site(share: float) -> str:
        counts = {name: rows // 16 for name, rows in CLASSES[source].items()}
        counts[narrow] = round(share * CLASSES[source][narrow])
        return "{" + ", ".join(f'"{name}"={rows}' for name, rows in counts.items()) + "}"

    counts = ", ".join(map(site, [0.6, 0.4, *[0] * 14]))
    partition = f"data.partition={{kind='explicit', counts=[{counts}]}}"
    return [*HONEST, *SOURCES[source], "data.train=", partition]


def real_sites(table: pd.DataFrame, by: str, folder: Path) -> list[str]:
    """Writes a file for each value of `by` that has 30 rows, and a configuration of those sites.

    A fifth of the rows go to a test file, so that both runs are scored alike.
    """
    folder.mkdir(parents=True, exist_ok=True)
    test = table.sample(frac=0.2, random_state=0)
    test.drop(columns=by).to_csv(folder / "test.csv", index=False)
    groups = [rows for _, rows in table.drop(test.index).groupby(by) if len(rows) >= 30]
    for at, rows in enumerate(groups):
        rows.drop(columns=by).to_csv(folder / f"{at}.csv", index=False)
    sites = ", ".join(f'{{name="s{at}", file="{at}.csv"}}' for at in range(len(groups)))
    data = 'data = {label = "y", test = "test.csv"}'
    (folder / "sites.toml").write_text(f"{data}\nclients.sites = [{sites}]\n")
    return [str(folder / "sites.toml")]


def settings(out: Path) -> Iterator[tuple[str, int, list[str]]]:
    """Yields each setting's name and number of seeds, and its example and keys."""
    for source, keys in SOURCES.items():
        is_table = len(CLASSES[source]) == 2
        for alpha in (0.03, 0.1, 0.3, 1, 100) if is_table else (0.03, 0.1, 1):
            partition = f"data.partition.alpha={alpha}"
            yield f"{source}-{alpha}", 4 if is_table else 3, [*HONEST, *keys, partition]
        for narrow in list(CLASSES[source])[: 2 if is_table else 1]:
            yield f"{source}-two-hold-{narrow}", 2, held_by_two(source, narrow)
    bank = pd.read_csv(TABLES / "bank-marketing/bank.csv", sep=";")
    yield "bank-by-job", 1, real_sites(bank, "job", out / "jobs")
    trial = pd.read_csv(TABLES / "stroke-trial/ist.csv", usecols=[*STROKE, "COUNTRY", "FDEAD"])
    trial = trial.query("FDEAD in ['Y', 'N']").rename(columns={"FDEAD": "y"})
    yield "stroke-by-country", 1, real_sites(trial, "COUNTRY", out / "countries")
    digits = ["data.source=digits", "data.train=", "data.partition=sorted", "task.model=mlp"]
    fedavg = ["algorithm={kind='sgd', local_steps=10, momentum=0}", "rounds=30"]
    yield "digits-fedavg", 3, [*HONEST, *digits, *fedavg]


def sweep(given: argparse.Namespace, seeds: int, example: str, *keys: str) -> list[dict]:
    """Returns the summary of each seed's run."""
    out = given.out / "sweep"
    command = [sys.executable, "-m", "robfed", "sweep", example, "--out", out]
    command += [f"--seeds={seeds}", f"--jobs={given.jobs}", *(f"--set={e}" for e in keys)]
    (out / "results.csv").unlink(missing_ok=True)
    subprocess.run(command, check=False, stdout=subprocess.DEVNULL)  # a contested run fails it
    with (out / "results.csv").open(encoding="utf-8-sig") as file:
        folders = [out / row["folder"] for row in csv.DictReader(file)]
    return [json.loads((folder / "summary.json").read_text()) for folder in folders]


def scores(runs: list[dict]) -> np.ndarray:
    return 100 * np.array([[run["metrics"][key] for key in ("accuracy", "auc")] for run in runs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--out", type=Path, default=Path("runs/nobody-lies"))
    parser.add_argument("--jobs", default="1")
    given, statuses = parser.parse_args(), []
    for name, seeds, keys in settings(given.out):
        if name.startswith(tuple(given.names)):
            plain = sweep(given, seeds, *keys, *QUIET, "defense.max_byzantine=0")
            default = sweep(given, seeds, *keys, *QUIET, "defense.max_byzantine=")
            statuses += [run["status"] for run in default]
            lost = scores(plain) - scores(default)
            print(name, "{:.1f} / {:.1f}, at worst {:.1f}".format(*lost.mean(0), lost.max()))
    print(f"{statuses.count('contested')} of {len(statuses)} runs ended as contested.")


if __name__ == "__main__":
    main()
