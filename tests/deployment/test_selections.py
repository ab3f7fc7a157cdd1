"""A site's guards against filters and derived columns that would single people out."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed.queueing.submissions import analysis_for
from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.row_sets import RowSets
from robfed_client.privacy.selections import note_selection
from robfed_client.reading import read_table
from robfed_client.site.admitting import Admission
from robfed_client.site.joining import _note_selection
from robfed_client.site.proposal import plan_code
from robfed_client.site.setup import SiteSetup
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_common.protocol.messages import PlanOffer
from support.federation import weights
from support.staying_sites import reasons, serve, site_folder, study, toml

OPEN = {"tasks": ["classify"], "columns": ["age", "dose", "name", "outcome"]}


def patients(path, seed=0):
    """Sixty patients, one of each age from 20 to 79. Three in a row share a `family`."""
    random, ages = np.random.default_rng(seed), np.arange(20, 80)
    frame = {"age": ages, "dose": random.normal(size=60).round(2), "hiv": ages % 2}
    frame |= {"name": ages % 3, "family": ages // 3, "outcome": random.choice(["ill", "well"], 60)}
    pd.DataFrame(frame).to_csv(path, index=False)
    return path


def data(**keys):
    return {"label": "outcome", "use": ["age", "dose", *keys.get("derive", ())], **keys}


def proposal(**keys):
    plan = {"format": 1, "seed": 0, "held_out_share": 0, "epsilon": None, "delta": 1e-5}
    return json.dumps(plan | {"data": data(**keys), "task": {"kind": "classify"}})


@pytest.fixture
def refusal(provision, tmp_path):
    """Returns the key by which a site refuses a plan, or None if it would take part."""
    homes = {}

    def key(plan, policy=OPEN, approved=True, **kit):
        if (name := json.dumps(kit)) not in homes:
            homes[name] = provision(study("a", "b", data=data(**kit))).kit("a")
        limits = toml(tmp_path / "policy.toml", policy | {"plans": [plan_code(plan)] * approved})
        file, home = patients(tmp_path / "a.csv"), homes[name]
        try:
            Admission(SiteSetup(home, home, data=file, policy=limits)).admit(
                PlanOffer("0123abcd", plan, "")
            )
        except RefusedError as error:
            return error.key
        return None

    return key


def test_no_policy_covers_an_expression_that_the_kit_lacks(refusal):
    assert refusal(proposal(), approved=False) is None
    for keys in {"where": "age > 40"}, {"derive": {"old": "age > 40"}}:
        assert refusal(proposal(**keys), approved=False) == "plans"
        assert refusal(proposal(**keys)) is None
    assert refusal(proposal(where="age > 40"), approved=False, where="age > 40") is None
    assert refusal(proposal(), approved=False, where="age > 40") == "plans"


def test_an_approved_expression_still_keeps_to_the_columns(refusal):
    hidden = [
        {"where": "hiv == 1"},
        {"derive": {"x": "y", "y": "HIV + 0"}},
        {"derive": {"dose": "hiv"}},
        {"derive": {"x": "hiv"}, "label": "x"},
        {"derive": {"x": "hiv"}, "where": "x", "use": ["age"]},
    ]
    assert {refusal(proposal(**keys)) for keys in hidden} == {"columns"}
    assert refusal(proposal(derive={"x": "name"})) == "min_count"
    assert refusal(proposal(where="Name == 1")) == "min_count"


def test_a_few_people_are_not_picked_out(refusal):
    assert refusal(proposal(where="age > 77")) == "where"
    for text in "dose if age == 79 else None", "age == 33", "dose * (age == 33)":
        assert refusal(proposal(derive={"x": text})) == "where"
    assert refusal(proposal(derive={"x": "age > 90"})) is None  # nobody stands out


def test_a_plan_that_is_not_approved_cannot_count_rows(refusal, caplog):
    caplog.set_level("INFO", "robfed")
    policy = OPEN | {"min_rows": 10}
    filters = ["age > 90", "age > 78", "age > 72", "age > 30", "1 / (age - 33) > 0"]
    assert {refusal(proposal(where=each), policy, approved=False) for each in filters} == {"plans"}
    # The coordinator can see whether the operator is asked, so that must not depend on the rows.
    assert caplog.text.count("The coordinator proposes plan") == len(filters)
    assert "only the rows where 1 / (age - 33) > 0" in caplog.text
    assert refusal(proposal(where="age > 72"), policy) == "min_rows"


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        ({"where": "age > 40"}, {"where": "age >= 41"}, False),
        ({"where": "age > 40"}, {"where": "age > 41"}, True),
        ({"where": "age > 40"}, {"where": "age > 38"}, True),
        ({"where": "age > 40"}, {"where": "age > 43"}, False),
        ({"where": "age > 40"}, {"where": "39 < age < 79"}, True),
        ({}, {"where": "age != 33"}, True),
        ({"where": "age != 33"}, {}, True),
        ({}, {"derive": {"x": "dose if age != 33 else None"}}, True),
        ({}, {"derive": {"y": "outcome if age != 33 else None"}, "label": "y"}, True),
        ({}, {"derive": {"x": "log(age)"}}, False),
        ({"group": "family"}, {"group": "family", "where": "not 30 <= age < 36"}, True),
        ({"group": "family"}, {"group": "family", "where": "not 30 <= age < 37"}, False),
    ],
)
def test_a_selection_like_an_earlier_one_is_refused(tmp_path, first, second, is_refused):
    def note(keys):
        tables = TableSettings(**data(**keys))
        shard = Shard(read_table(patients(tmp_path / "a.csv"), tables))
        note_selection(tmp_path / "record", RowSets.of(shard, tables, drops_incomplete=True), 3)

    note(first)
    if is_refused:
        for _ in range(2):  # a refusal is not recorded as an answer
            with pytest.raises(RefusedError, match="by `where`"):
                note(second)
    else:
        note(second)
    note(first)


def glm(*covariates, **keys):
    task = {"kind": "glm", "covariates": covariates or ["dose"], "event": "ill"}
    return {"data": {"label": "outcome", **keys}, "task": task}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "unasked", "approved"),
    [
        (glm(), glm("dose", "age"), None, None),
        (glm(), glm("dose", "weight"), None, None),
        # One person's missing cell, or a level that only they hold, takes them out of the model.
        (glm(), glm("dose", "height"), "overlap", None),
        (glm("dose", "height"), glm(), "overlap", None),
        (glm(), glm("dose", "ward", categories={"ward": ["east", "west"]}), "overlap", None),
        # A filter that copies the complete cases, or a column of the cohort table, but for one.
        (glm("weight"), glm(where="age < 70 and age != 33"), "plans", "where"),
        (glm("dose", "hiv"), glm(where="hiv == 1 and age != 33"), "plans", "overlap"),
        (
            glm("x", derive={"x": "age > 40"}),
            glm("x", derive={"x": "age > 41"}),
            "plans",
            "overlap",
        ),
        (glm("x", derive={"x": "cut(age, [50])"}), glm(where="age > 50"), "plans", "overlap"),
        (glm("hiv"), glm("x", derive={"x": "hiv * (age != 33)"}), "plans", "overlap"),
        (glm("x", derive={"x": "age != 33"}), glm(where="age != 33"), "plans", "where"),
        (glm("x", derive={"x": "age > 40"}), glm("x", derive={"x": "age > 50"}), "plans", None),
    ],
)
def test_a_site_notices_rows_near_those_of_a_run_before_its_restart(
    provision, tmp_path, caplog, first, second, unasked, approved
):
    rows = pd.read_csv(patients(file := tmp_path / "a.csv"))
    rows["height"], rows["weight"] = rows.dose.where(rows.age != 33), rows.dose.where(rows.age < 70)
    rows["ward"] = np.where(rows.age == 33, "isolation", np.where(rows.hiv, "east", "west"))
    rows.to_csv(file, index=False)
    federation = provision(study("a", "b"))

    def answer(plan, *codes):
        """Starts the site anew, and returns the key by which it refuses."""
        text, home = analysis_for(federation.home, plan).proposal, federation.kit("a")
        plans = [plan_code(text) + each for each in codes]
        policy = {"tasks": ["glm"], "columns": list(rows), "plans": plans}
        site = Admission(
            SiteSetup(home, home, data=file, policy=toml(tmp_path / "policy.toml", policy))
        )
        try:
            _note_selection(site.admit(PlanOffer("0123abcd", text, "")), home)
        except RefusedError as error:
            return error.key
        return None

    assert answer(first, "") is None
    assert (answer(second), answer(second, "")) == (unasked, approved)
    if approved == "overlap":
        assert "differ by fewer than 3 people" in caplog.text
    assert answer(second, "-despite-overlap") == ("where" if approved == "where" else None)
    assert answer(first, "") is None


def test_one_new_patient_does_not_show_in_a_second_run_unasked(provision, tmp_path):
    home, file = provision(study("a", "b", data=data())).kit("a"), patients(tmp_path / "a.csv")

    def admit(run, **policy):
        site = Admission(
            SiteSetup(home, home, data=file, policy=toml(tmp_path / "policy.toml", policy))
        )
        return site.admit(PlanOffer(run, "", ""))

    _note_selection(admit("0123abcd"), home)
    (home / "runs/classify-kit-0123abcd/state/0123abcd").mkdir(parents=True)
    file.write_text(file.read_text() + "80,0.5,0,0,26,ill\n")
    for run, key in ("0123abcd", "data"), ("4567cdef", "overlap"):
        with pytest.raises(RefusedError, match=f"by `{key}`"):
            admit(run)
    assert len(admit("4567cdef", plans=["kit-despite-overlap"]).shards["a"].train) == 49


def test_a_damaged_record_stops_the_site(tmp_path):
    def note(where):
        tables = TableSettings(where=where)
        shard = Shard(read_table(patients(tmp_path / "a.csv"), tables))
        note_selection(tmp_path, RowSets.of(shard, tables, drops_incomplete=True), 3)

    note("age > 40")
    next(tmp_path.glob("*.npz")).write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        note("age > 41")


@pytest.mark.slow
def test_staying_sites_run_a_filter_and_remember_it_after_a_restart(provision, tmp_path):
    federation = provision(study("a", "b", data=data()))
    files = {name: patients(federation.folder / f"{name}.csv", ord(name)) for name in "ab"}
    derive = {"band": "cut(age, [60])", "size": "log(abs(dose) + 1)"}
    first, second = (
        study("a", "b", data=data(where=where, derive=derive, test_fraction=0))
        for where in ("age > 40", "age > 41")
    )
    policies = {name: toml(tmp_path / f"{name}.toml", OPEN) for name in "ab"}

    def start(name):
        return federation.join(name, "--stay", "--data", files[name], "--policy", policies[name])

    sites = [start(name) for name in "ab"]
    for number, plan in enumerate((first, second)):
        with pytest.raises(robfed.RobfedError, match="`plans`"):
            serve(federation, f"asked-{number}", plan)
    codes = list(dict.fromkeys(re.findall(r'plans = \["(\w+)"\]', sites[0].log.read_text())))
    for policy in policies.values():
        toml(policy, OPEN | {"plans": codes})
    run = serve(federation, "first", first)
    rehearsal = robfed.run(run.with_suffix(".toml"), out=tmp_path / "one", transport="memory")
    assert not reasons(run)
    assert weights(run) == weights(rehearsal.folder) == weights(site_folder(federation, "a", run))

    for site in sites:
        site.kill()
        site.wait()
    sites = [start(name) for name in "ab"]
    with pytest.raises(robfed.RobfedError, match=r"`where`.*fewer than min_count people"):
        serve(federation, "second", second)
