"""Simulated runs of 2bde1d8 open and resume. `write_2bde1d8.py` says what each one stores."""

import numpy as np
import pytest

import robfed
from stored.machines import robfed_command
from stored.runs import assert_same_results, assert_same_tables, excluded, resume, summary

MODULE = "stored_network:Network"


def assert_same_predictions(case, run, **options):
    stored = np.loadtxt(case / "predictions.csv", str, delimiter=",", skiprows=1)
    model, rows = robfed.load_model(run, **options), case.parent / "sites/test.csv"
    assert model.predict(rows).astype(str).tolist() == stored[:, 0].tolist()
    np.testing.assert_allclose(model.predict_proba(rows), stored[:, 1:].astype(float), atol=1e-5)


@pytest.fixture
def torch_case(unpack, monkeypatch):
    pytest.importorskip("torch")
    case = unpack("2bde1d8", "torch")
    monkeypatch.syspath_prepend(case.parent / "sites")
    return case


# These name a rule or have max_byzantine = 0, so a new default defence leaves their results alone.
@pytest.mark.parametrize("name", ["newton", "regress", "sgd", "secure-sums"])
def test_resumed_run_ends_with_the_uninterrupted_results(unpack, name):
    case = unpack("2bde1d8", name)
    assert_same_results(resume(case), case / "uninterrupted")


def test_default_defense_resumes_and_learns(unpack):
    run = resume(unpack("2bde1d8", "default-defense"))
    assert not excluded(run) & {"north", "south", "east", "west"}
    assert summary(run)["metrics"]["accuracy"] > 0.8


@pytest.mark.parametrize("name", ["glm", "cox"])
def test_finished_study_gives_its_tables_and_its_report(unpack, name):
    run = unpack("2bde1d8", name) / "uninterrupted"
    assert_same_tables(run, expected=run)

    robfed_command("report", run)

    page = (run / "report.html").read_text(encoding="utf-8")
    (dose,) = (row for row in robfed.Result(run).tables["estimates"] if row["term"] == "dose")
    assert f"{dose['ratio']:.3g}" in page


def test_finished_glm_predicts_as_it_did(unpack):
    case = unpack("2bde1d8", "glm")
    assert_same_predictions(case, case / "uninterrupted")


@pytest.mark.parametrize("name", ["glm", "cox"])
def test_resumed_study_ends_with_the_uninterrupted_tables(unpack, name):
    case = unpack("2bde1d8", name)
    # That release's curves were approximate, with the numbers at risk of the row before.
    assert_same_tables(resume(case), case / "uninterrupted", but=["survival"])


def test_finished_module_predicts_as_it_did(torch_case):
    assert_same_predictions(torch_case, torch_case / "uninterrupted", factory=MODULE)


def test_resumed_module_ends_with_the_uninterrupted_tensors(torch_case):
    load_file = pytest.importorskip("safetensors.numpy").load_file
    runs = resume(torch_case), torch_case / "uninterrupted"
    tensors, wanted = (load_file(run / "model.safetensors") for run in runs)
    assert tensors.keys() == wanted.keys()
    for name, tensor in wanted.items():
        np.testing.assert_allclose(tensors[name], tensor, rtol=1e-7, atol=1e-9, err_msg=name)
