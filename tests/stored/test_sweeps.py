"""A sweep that an earlier release finished is redone, and its runs stay as they were."""

import csv

import pytest

from stored.machines import robfed_command


def table(sweep):
    """Later releases may add columns."""
    with (sweep / "results.csv").open(newline="") as file:
        columns = ("defense.rule", "seed", "status", "folder")
        return [[row[column] for column in columns] for row in csv.DictReader(file)]


def contents(sweep):
    names = ("checkpoint.npz", "events.jsonl", "metrics.jsonl", "model.npz", "summary.json")
    runs = (sweep / "runs").iterdir()
    return {run.name: [(run / name).read_bytes() for name in names] for run in runs}


@pytest.mark.parametrize("release", ["e77f4ef", "2bde1d8"])
@pytest.mark.slow
def test_repeating_a_finished_sweep_measures_this_release(unpack, release):
    case = unpack(release, "sweep")
    out = case / "finished"
    rows, before = table(out), contents(out)
    assert len(rows) == len(before) == 2
    (out / "results.csv").unlink()

    grid = ["--vary", "defense.rule=mean,median", "--jobs", "1"]
    robfed_command("sweep", case / "experiment.toml", "--out", out, *grid)

    after = contents(out)
    assert {name: after[name] for name in before} == before
    assert [row[:3] for row in table(out)] == [row[:3] for row in rows]
    assert {row[-1] for row in table(out)} == {f"runs/{name}" for name in after.keys() - before}
