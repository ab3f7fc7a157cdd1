"""Runs that e77f4ef left unfinished resume today. `write_e77f4ef.py` says what each one stores."""

import pytest

from stored.runs import assert_same_results, excluded, lines, over_grpc, resume, summary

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


@pytest.mark.parametrize("name", REPRODUCIBLE)
def test_resumed_run_ends_with_the_uninterrupted_results(unpack, name):
    case = unpack("e77f4ef", name)
    assert_same_results(resume(case), case / "uninterrupted")


def test_client_processes_resume_from_their_stored_state_over_grpc(unpack):
    case = unpack("e77f4ef", "single-loop")
    assert list(case.glob("interrupted/clients/*/state/*/*.npz"))
    assert_same_results(resume(case, over_grpc), case / "uninterrupted")


@pytest.mark.parametrize("name", DEFAULT_DEFENSE)
def test_default_defense_resumes_with_its_exclusions_and_learns(unpack, name):
    case = unpack("e77f4ef", name)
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
    case = unpack("e77f4ef", "default-reference")
    stored = len(lines(case / "interrupted", "influence"))
    shares = lines(resume(case), "influence")[stored]["shares"]
    assert shares.get("client-02", 0) < 0.005  # the label flipper; 0.035 if its record is lost
