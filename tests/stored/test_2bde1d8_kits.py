"""Federations that 2bde1d8 provisioned and interrupted go on, with the state that sites stored."""

import shutil

import numpy as np
import pytest

import robfed
from stored.machines import federate, members, robfed_command
from stored.runs import (
    TOLERANCE,
    assert_same_model,
    assert_same_row_weights,
    assert_same_tables,
    deployed,
    resume,
)


def assert_sites_have_the_model(case, run):
    for name in members(case):
        own = robfed.load_model(case / "at" / name / "model.npz").parameters
        np.testing.assert_allclose(own, robfed.load_model(run).parameters, **TOLERANCE)


@pytest.mark.slow
def test_sites_resume_with_the_row_weights_that_they_stored(unpack):
    case = unpack("2bde1d8", "deployed-shards")
    assert len(list(case.glob("at/*/state/*"))) == 3

    run = resume(case, deployed)

    assert_same_model(run, case / "uninterrupted")
    assert len(list(case.glob("at/*/labels.csv"))) == 3
    assert_same_row_weights(case / "at", case / "uninterrupted/clients")
    assert_sites_have_the_model(case, run)


@pytest.mark.slow
def test_secure_sums_resume_and_keep_the_logs_of_masks(unpack):
    case = unpack("2bde1d8", "deployed-secure-sums")
    logs = {file: file.read_text() for file in case.glob("at/*/masks.jsonl")}
    assert len(logs) == 2

    assert_same_model(resume(case, deployed), case / "uninterrupted")

    for file, stored in logs.items():
        assert file.read_text().startswith(stored)
        assert file.read_text() != stored


@pytest.mark.slow
def test_plan_that_a_policy_names_by_its_code_resumes_at_staying_sites(unpack):
    case = unpack("2bde1d8", "deployed-plan")
    folders = set(case.glob("at/*/runs/*"))

    assert_same_tables(resume(case, deployed), case / "uninterrupted")

    assert {file.parent for file in case.glob("at/*/runs/*/model.npz")} == folders


def test_kits_begin_a_new_run(unpack):
    case = unpack("2bde1d8", "deployed-secure-sums")
    shutil.rmtree(case / "at")
    federate(case, case / "new")
    assert_same_model(case / "new", case / "uninterrupted")


def test_the_authority_adds_a_member(unpack):
    case = unpack("2bde1d8", "deployed-plan")
    robfed_command("member", "add", case / "kits", "east")
    assert sorted(members(case)) == ["east", "north", "south"]
    table = case.parent / "sites/east.csv"
    assert "120" in robfed_command("join", case / "kits/clients/east", "--data", table, "--preview")
