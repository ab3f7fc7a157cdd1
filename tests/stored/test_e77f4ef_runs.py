"""Runs that e77f4ef left unfinished resume today. `write_e77f4ef.py` says what each one stores."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import robfed

# These name a rule or have max_byzantine = 0, so a new default defence leaves their results alone.
REPRODUCIBLE = (
    "fedsgd",
    "fedsgd-audit",
    "fednd",
    "newton",
    "newton-median",
    "accelerated",
    "rob-fedbob",
    "rob-fedbob-shared",
    "implicit",
    "single-loop",
    "single-loop-shared",
)
DEFAULT_DEFENSE = ("default-audit", "default-reference")

# Other processors round differently.
TOLERANCE = {"rtol": 1e-7, "atol": 1e-9}


def lines(run, log):
    return [json.loads(line) for line in (run / f"{log}.jsonl").read_text().splitlines()]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def excluded(run):
    return {client["name"] for client in summary(run)["clients"] if client["status"] == "excluded"}


def row_weights(run):
    weights = {}
    for path in run.glob("clients/*/labels.csv"):
        with path.open(newline="") as file:
            rows = csv.DictReader(file)
            weights |= {(path.parent.name, row["row"]): float(row["weight"]) for row in rows}
    return weights


def in_memory(case):
    robfed.run(case / "experiment.toml", out=case / "interrupted", transport="memory", resume=True)


def over_grpc(case):
    """With no configuration named, the command reads the one that the run stored."""
    command = [sys.executable, "-m", "robfed", "run", "--out", case / "interrupted", "--resume"]
    subprocess.run([*command, "--transport", "grpc"], check=True, timeout=300)


def resume(case, how=in_memory):
    """Finishes the run, and checks that it went on from its checkpoint and did not start again."""
    run = case / "interrupted"
    assert summary(run)["status"] == "interrupted"
    rounds, events = lines(run, "metrics"), lines(run, "events")

    how(case)

    assert summary(run)["status"] == "finished"
    history = lines(run, "metrics")
    assert 0 < len(rounds) < len(history)
    assert history[: len(rounds)] == rounds  # a repeated round would have other `seconds`
    assert [line["round"] for line in history] == list(range(1, len(history) + 1))
    assert history[len(rounds)]["seconds"] >= rounds[-1]["seconds"]
    later = lines(run, "events")[len(events) :]
    assert [e["event"] for e in later if e["event"] in ("started", "resumed")] == ["resumed"]
    return run


def assert_same_results(run, expected):
    model, wanted = robfed.load_model(run), robfed.load_model(expected)
    np.testing.assert_allclose(model.parameters, wanted.parameters, **TOLERANCE)
    np.testing.assert_allclose(model.outer, wanted.outer, **TOLERANCE)
    assert row_weights(run) == pytest.approx(row_weights(expected), rel=2e-5)  # six digits
    assert excluded(run) == excluded(expected)
    for line, old in zip(lines(run, "metrics"), lines(expected, "metrics"), strict=True):
        del old["seconds"]
        assert {key: line[key] for key in old} == pytest.approx(old, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", REPRODUCIBLE)
def test_resumed_run_ends_with_the_uninterrupted_results(unpack, name):
    case = unpack(name)
    assert_same_results(resume(case), case / "uninterrupted")


def test_client_processes_resume_from_their_stored_state_over_grpc(unpack):
    case = unpack("single-loop")
    assert list(case.glob("interrupted/clients/*/state/*/*.npz"))
    assert_same_results(resume(case, over_grpc), case / "uninterrupted")


@pytest.mark.parametrize("name", DEFAULT_DEFENSE)
def test_default_defense_resumes_with_its_exclusions_and_learns(unpack, name):
    case = unpack(name)
    caught, logged = excluded(case / "interrupted"), len(lines(case / "interrupted", "events"))
    assert caught

    run = resume(case)

    assert caught <= excluded(run)
    assert not excluded(run) & {"north", "south", "east", "west"}
    # A forgotten exclusion would be made again, and logged again.
    later = lines(run, "events")[logged:]
    assert not caught & {e["client"] for e in later if e["event"] == "excluded"}
    assert summary(run)["metrics"]["accuracy"] > 0.8


def test_client_that_the_reference_rows_distrust_stays_distrusted(unpack):
    case = unpack("default-reference")
    stored = len(lines(case / "interrupted", "influence"))
    shares = lines(resume(case), "influence")[stored]["shares"]
    assert shares.get("client-02", 0) < 0.005  # the label flipper; 0.035 if its record is lost
