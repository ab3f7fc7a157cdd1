"""A sweep that a release finished is not redone."""

import csv

import pytest

from stored.machines import robfed_command


def table(sweep):
    """Later releases may add columns."""
    with (sweep / "results.csv").open(newline="") as file:
        columns = ("defense.rule", "seed", "status", "accuracy", "seconds", "folder")
        return [[row[column] for column in columns] for row in csv.DictReader(file)]


def contents(sweep):
    names = ("checkpoint.npz", "events.jsonl", "metrics.jsonl", "model.npz", "summary.json")
    runs = (sweep / "runs").iterdir()
    return {run.name: [(run / name).read_bytes() for name in names] for run in runs}


@pytest.mark.parametrize("release", ["e77f4ef", "2bde1d8"])
@pytest.mark.slow
def test_repeating_a_finished_sweep_redoes_nothing_and_adds_no_folder(unpack, release):
    case = unpack(release, "sweep")
    out = case / "finished"
    rows, before = table(out), contents(out)
    assert len(rows) == len(before) == 2
    (out / "results.csv").unlink()

    grid = ["--vary", "defense.rule=mean,median", "--jobs", "1"]
    robfed_command("sweep", case / "experiment.toml", "--out", out, *grid)

    after = contents(out)
    assert after.keys() == before.keys()
    assert after == before
    assert table(out) == rows
