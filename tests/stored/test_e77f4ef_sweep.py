"""A sweep that e77f4ef finished is not redone."""

import csv
import subprocess
import sys


def table(sweep):
    """Later releases may add columns."""
    with (sweep / "results.csv").open(newline="") as file:
        columns = ("defense.rule", "seed", "status", "accuracy", "seconds", "folder")
        return [[row[column] for column in columns] for row in csv.DictReader(file)]


def contents(sweep):
    names = ("checkpoint.npz", "events.jsonl", "metrics.jsonl", "model.npz", "summary.json")
    runs = (sweep / "runs").iterdir()
    return {run.name: [(run / name).read_bytes() for name in names] for run in runs}


def test_repeating_a_finished_sweep_redoes_nothing_and_adds_no_folder(unpack):
    case = unpack("sweep")
    out = case / "finished"
    rows, before = table(out), contents(out)
    assert len(rows) == len(before) == 2
    (out / "results.csv").unlink()

    command = [sys.executable, "-m", "robfed", "sweep", case / "experiment.toml", "--out", out]
    grid = ["--vary", "defense.rule=mean,median", "--jobs", "1"]
    subprocess.run([*command, *grid], check=True, timeout=300)

    after = contents(out)
    assert after.keys() == before.keys()
    assert after == before
    assert table(out) == rows
