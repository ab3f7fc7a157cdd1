"""Resumes stored runs, and compares their results with those of the release that began them."""

import csv
import json

import numpy as np
import pytest

import robfed
from stored.machines import federate, robfed_command

# Other processors round differently.
TOLERANCE = {"rtol": 1e-7, "atol": 1e-9}


def lines(run, log):
    return [json.loads(line) for line in (run / f"{log}.jsonl").read_text().splitlines()]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def excluded(run):
    return {client["name"] for client in summary(run)["clients"] if client["status"] == "excluded"}


def row_weights(clients):
    weights = {}
    for path in clients.glob("*/labels.csv"):
        with path.open(newline="") as file:
            rows = csv.DictReader(file)
            weights |= {(path.parent.name, row["row"]): float(row["weight"]) for row in rows}
    return weights


def in_memory(case):
    robfed.run(case / "experiment.toml", out=case / "interrupted", transport="memory", resume=True)


def over_grpc(case):
    """With no configuration named, the command reads the one that the run stored."""
    robfed_command("run", "--out", case / "interrupted", "--resume", "--transport", "grpc")


def deployed(case):
    federate(case, case / "interrupted")


def resume(case, how=in_memory):
    """Finishes the run, and checks that it went on from its checkpoint and did not start again."""
    run = case / "interrupted"
    assert summary(run)["status"] == "interrupted"
    rounds, events = lines(run, "metrics"), lines(run, "events")

    how(case)

    assert summary(run)["status"] == "finished"
    history = lines(run, "metrics")
    assert len(rounds) < len(history)
    assert history[: len(rounds)] == rounds  # a repeated round would have other `seconds`
    assert [line["round"] for line in history] == list(range(1, len(history) + 1))
    assert all(history[len(rounds)]["seconds"] >= line["seconds"] for line in rounds)
    later = lines(run, "events")[len(events) :]
    assert [e["event"] for e in later if e["event"] in ("started", "resumed")] == ["resumed"]
    return run


def assert_same_row_weights(clients, expected):
    assert row_weights(clients) == pytest.approx(row_weights(expected), rel=2e-5)  # six digits


def assert_same_results(run, expected):
    assert_same_model(run, expected)
    assert_same_row_weights(run / "clients", expected / "clients")


def assert_same_model(run, expected):
    """Compares the model, the exclusions, and the metrics of every round."""
    model, wanted = robfed.load_model(run), robfed.load_model(expected)
    np.testing.assert_allclose(model.parameters, wanted.parameters, **TOLERANCE)
    np.testing.assert_allclose(model.outer, wanted.outer, **TOLERANCE)
    assert excluded(run) == excluded(expected)
    for line, old in zip(lines(run, "metrics"), lines(expected, "metrics"), strict=True):
        del old["seconds"]
        assert {key: line[key] for key in old} == pytest.approx(old, rel=1e-6, abs=1e-9)


def assert_same_tables(run, expected, but=()):
    """Compares a study's tables with the files that the release wrote. Columns may be added."""
    tables, files = (
        robfed.Result(run).tables,
        [f for f in expected.glob("*.csv") if f.stem not in but],
    )
    assert "estimates.csv" in {file.name for file in files}
    for file in files:
        with file.open(newline="") as text:
            # The cohort table has gained the time.
            rows = [row for row in tables[file.stem] if row.get("variable") != "days"]
            for row, old in zip(rows, csv.DictReader(text), strict=True):
                for column, cell in old.items():
                    assert _is_written_as(row[column], cell), (file.name, column, row, old)


def _is_written_as(value, cell):
    if isinstance(value, float):
        return value == pytest.approx(float(cell), rel=1e-6, abs=1e-9)
    return cell == ("" if value is None else str(value))
