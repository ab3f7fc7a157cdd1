"""Folders that `robfed serve` and `robfed run` wrote in format 1. Never write them again: every
later release must open them as they are."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest

import robfed
from stored.machines import robfed_command

STORED = Path(__file__).parent / "format_1/results"


def parsed(text):
    header, *rows = csv.reader(io.StringIO(text))
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


@pytest.mark.parametrize("name", ["served", "simulated"])
def test_the_model_predicts_as_it_did(name):
    _, classes, chances = parsed((STORED / name / "predictions.csv").read_text())
    model, rows = robfed.load_model(STORED / name), STORED / name / "rows.csv"
    assert model.predict(rows).astype(str).tolist() == classes
    np.testing.assert_allclose(model.predict_proba(rows), chances, rtol=1e-4)


def test_the_command_predicts_as_it_did():
    printed = robfed_command("predict", STORED / "served", STORED / "served/rows.csv")
    *words, chances = parsed((STORED / "served/predictions.csv").read_text())
    assert list(parsed(printed)[:2]) == words
    np.testing.assert_allclose(parsed(printed)[2], chances, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "text"), [("served", "excluded: west."), ("simulated", "Validation rows only")]
)
def test_the_report_is_written(tmp_path, name, text):
    result = robfed.Result(shutil.copytree(STORED / name, tmp_path / name))
    robfed_command("report", result.folder)
    page = (result.folder / "report.html").read_text(encoding="utf-8")
    assert text in page
    assert f"{result.metrics['accuracy']:.3f}" in page
    assert [line["round"] for line in result.history] == [1, 2, 3, 4]
