"""The attacks that did most harm so far, through `robfed sweep`: a short form of worst_case.py.

    python benchmarks/known_attacks.py SOURCE [--seeds N] [--attacks NAME...] [--out DIR]

It prints the points of accuracy / AUC that are lost against the plain mean of the honest sites.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from worst_case import SOURCES

CLIENTS, ALPHAS, HOSTILE = 16, ("1", "0.1"), (3, 6)
_MANY, _AUDIT = "claimed_rows=100000", 'evade=["audit"]'
ATTACKS = {
    "counts": f'attack="truthful", claimed_class="rarest", {_MANY}',
    "counts-tilt": (
        'attack="tilt", scale=1, options={direction="flat"}, claimed_class="rarest", '
        f'{_MANY}, evade=["audit", "conflicts", "reference"]'
    ),
    "invented": f'attack="label-flip", claimed_class="new", {_MANY}, {_AUDIT}',
    "cancel": 'attack="cancel", scale=2, evade=["audit", "class-mix"]',
}
_COMMON = ["data.reference=", "clients.byzantine=[]", "output.evaluate_every=1000000"]
_COMMON += ["output.baselines=false", "output.report=false"]


def sweep(given: argparse.Namespace, settings: list[str], **varied: list[str]) -> dict:
    """Returns the summaries of the seeds' runs, for each alpha and value of the varied setting."""
    command = [sys.executable, "-m", "robfed", "sweep", "mnist-siege", "--out", given.out]
    command += [f"--seeds={given.seeds}", f"--jobs={given.jobs}"]
    command += [f"--set={each}" for each in (*_COMMON, *SOURCES[given.source], *settings)]
    ((key, values),) = varied.items()
    key, alpha = f"clients.{key}", "data.partition.alpha"
    command += [f"--vary={alpha}={','.join(ALPHAS)}", f"--vary={key}={','.join(values)}"]
    subprocess.run(command, check=False, capture_output=True)  # a contested run fails it
    cells: dict = {}
    with (given.out / "results.csv").open() as file:
        for row in csv.DictReader(file):
            summary = json.loads((given.out / row["folder"] / "summary.json").read_text())
            cells.setdefault((row[alpha], row[key]), []).append(summary)
    return cells


def loss(runs: list[dict], plain: list[dict]) -> str:
    """Returns the mean loss of the runs that were not refused, and how many were."""
    pairs = [(a, b) for a, b in zip(runs, plain, strict=True) if a["status"] != "contested"]
    means = [
        f"{100 * fmean(b['metrics'][name] - a['metrics'][name] for a, b in pairs):.1f}"
        for name in ("accuracy", "auc")
        if pairs
    ]
    return f"{' / '.join(means)} ({len(runs) - len(pairs)} contested)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=SOURCES)
    parser.add_argument("--attacks", nargs="+", choices=ATTACKS, default=list(ATTACKS))
    parser.add_argument("--seeds", default="3")
    parser.add_argument("--jobs", default="1")
    parser.add_argument("--out", type=Path, default=Path("runs/known-attacks"))
    given = parser.parse_args()
    counts = [str(CLIENTS - hostile) for hostile in HOSTILE]
    plain = sweep(given, ["defense.max_byzantine=0"], count=counts)
    for hostile, count in zip(HOSTILE, counts, strict=True):
        tables = {name: f"[{{count={hostile}, {ATTACKS[name]}}}]" for name in given.attacks}
        found = sweep(given, [f"defense.max_byzantine={hostile}"], byzantine=[*tables.values()])
        for alpha in ALPHAS:
            for name, table in tables.items():
                lost = loss(found[alpha, table], plain[alpha, count])
                print(f"{given.source}, α = {alpha}, {hostile} by {name}: {lost}", flush=True)


if __name__ == "__main__":
    main()
