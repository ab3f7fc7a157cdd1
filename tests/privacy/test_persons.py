"""With `data.group`, one person's many rows count as one person, in limits and in intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import sem
from sklearn.linear_model import LogisticRegression

import robfed
from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_client.privacy.disclosure import withhold
from robfed_client.privacy.redaction import nearly_constant, redacted
from robfed_client.reading import read_table
from robfed_common.data.outcomes.classes import Classes
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.site_scores import assessor_for
from robfed_common.studies.risk_scores import RiskAssessor
from robfed_common.tasks.operations import Describe
from robfed_common.training.operations.by_class import ClassGradients
from support import prying
from support.harness import in_memory

VISITS = 4


def visits(file, persons=150, seed=0):
    """Each person's label is the same at all their visits."""
    random = np.random.default_rng(seed)
    risks = random.normal(size=persons)
    ill = 1 * (random.random(persons) < expit(2 * risks))
    rows = pd.DataFrame({"patient": range(persons), "risk": risks, "ill": ill})
    rows = rows.loc[rows.index.repeat(VISITS)]
    rows.assign(risk=rows.risk + random.normal(size=len(rows)) / 3).to_csv(file, index=False)
    return file


def test_what_one_person_holds_in_many_rows_stays_at_the_site(provision, tmp_path):
    federation = provision(prying.study("a", "b", data={"group": "patient"}))
    alone = ["1,1,isolation,ill"] * 9
    file = prying.patients(tmp_path / "a.csv", more=alone, first=("patient", lambda at: max(at, 8)))
    site = prying.gate(federation, "a", file)
    assert "isolation" not in prying.ask(site, Describe()).columns[-1].categories
    assert prying.ask(site, prying.gradient_at(prying.ZERO)).vectors[0][prying.ISOLATION] == 0

    file.write_text(file.read_text().replace(",ill", ",well").replace("isolation,well", "east,ill"))
    reply = prying.ask(prying.gate(federation, "a", file), ClassGradients(prying.ZERO, 2))
    assert reply.vectors[1].tolist() == [0, 1]


def scored(kind, random, persons=400):
    index = random.normal(size=persons)
    chances = np.column_stack([expit(-index), expit(index)])
    if kind == "number":
        return assessor_for(Numbers(0, 1)), index + random.normal(size=persons), index[:, None]
    if kind == "risk":
        times, ends = random.exponential(np.exp(-index)), random.exponential(3, persons)
        survival = np.exp(-np.exp(index))
        outcomes = np.column_stack([np.minimum(times, ends), times < ends])
        return RiskAssessor(3, 1.0), outcomes, np.column_stack([survival, 1 - survival])
    labels = 1 * (random.random(persons) < chances[:, 1])
    if kind == "two":
        return assessor_for(Classes("ab")), labels, chances
    return assessor_for(Classes("abc")), labels, np.column_stack([chances, 0 * index])


@pytest.mark.parametrize("kind", ["two", "three", "number", "risk"])
def test_copies_of_each_persons_row_narrow_no_interval(kind):
    assessor, labels, predictions = scored(kind, np.random.default_rng(0))
    persons = np.arange(len(labels)).repeat(VISITS)
    once = assessor.assess(labels, predictions)
    often = assessor.assess(labels[persons], predictions[persons], persons)
    estimates = zip(assessor.scores, once.estimates, often.estimates, strict=True)
    for score, single, repeated in estimates:
        assert repeated.std_error == pytest.approx(single.std_error, rel=0.1), score.name
        interval = score.interval(single, once.rows)
        assert score.interval(repeated, often.rows) == pytest.approx(interval, abs=0.03)
    for single, repeated in zip(once.curve, often.curve, strict=True):
        assert repeated.observed == pytest.approx(single.observed, rel=0.02)
    few = persons < 9
    assert assessor.is_enough(labels[persons][few])
    assert not assessor.is_enough(labels[persons][few], persons[few])


@pytest.mark.parametrize("task", ["classify", "glm"])
def test_a_runs_intervals_are_clustered_by_person(tmp_path, task):
    sites = [{"name": f"s{at}", "file": visits(tmp_path / f"{at}.csv", seed=at)} for at in (0, 1)]
    data = {"label": "ill", "group": "patient", "test_fraction": 0.4}
    output = {"validation": "sites", "report": False, "baselines": False}
    table = {"task": task, "data": data, "clients": {"sites": sites}, "output": output}
    result = in_memory(config := load_config(table), tmp_path / "run")
    held_out = build_dataset(config, Roles.of(config.clients, 0)).shards["s0"].held_out
    test = pd.read_csv(sites[0]["file"]).iloc[held_out.numbers - 2]
    errors = (result.model.predict_proba(test)[:, 1] - test.ill) ** 2
    brier, row = errors.mean(), result.tables["validation"][0]
    margin = 1.959964 * sem(errors.groupby(test.patient).mean()) / (brier * (1 - brier))
    assert row["brier_upper"] == pytest.approx(expit(np.log(brier / (1 - brier)) + margin))


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_a_source_is_dealt_by_person(tmp_path, partition):
    data = {"source": str(visits(tmp_path / "all.csv")), "label": "ill", "group": "patient"}
    config = load_config({"data": data | {"partition": partition}, "clients": {"count": 4}})
    dataset = build_dataset(config, Roles.of(config.clients, 0))
    parts = [dataset.test, *(shard.train for shard in dataset.shards.values())]
    assert sum(map(len, parts)) == 150 * VISITS
    assert sum(len(part.groups.seen()) for part in parts) == 150


def test_a_run_that_was_dealt_row_by_row_resumes_on_its_own_rows(tmp_path, monkeypatch):
    data = {"source": str(visits(tmp_path / "all.csv")), "label": "ill", "group": "patient"}
    config, record = {"data": data, "clients": {"count": 3}, "rounds": 1}, tmp_path / "run/run.json"
    with monkeypatch.context() as patched:
        patched.setattr("robfed.simulation.partition.persons_of", lambda records: None)
        robfed.run(config, out=record.parent, transport="memory")
    with pytest.raises(robfed.InputError, match="data have changed"):
        robfed.run(config, out=record.parent, transport="memory", resume=True)
    record.write_text(record.read_text().replace('"keeps_state": true, ', ""))
    assert robfed.run(config, out=record.parent, transport="memory", resume=True).metrics


def test_a_profile_shows_nothing_of_one_person_who_has_half_of_the_rows(tmp_path):
    rows = pd.DataFrame({"patient": np.arange(61).clip(30), "risk": np.arange(61) % 7.0})
    alone = rows.patient == 30
    ward, ill = np.where(alone, "isolation", "east"), np.where(alone, 2, rows.patient % 2)
    rows.assign(ward=ward, ill=ill, risk=rows.risk.mask(alone)).to_csv(
        tmp_path / "a.csv", index=False
    )
    shard = Shard(read_table(tmp_path / "a.csv", TableSettings(label="ill", group="patient")))
    profile = redacted(withhold(shard, 3, by_name_only=False)[0], 3)
    risk, ward = profile.columns
    assert (risk.present, ward.categories, profile.class_counts) == (61, ("east",), (0, 0, 0))
    assert nearly_constant(77.5 * alone.to_numpy(), 3, rows.patient.to_numpy()) == 0


def two_files(folder, name, shared, seed=0):
    """A site of 150 persons, of whom the last `shared` and 20 others are in its validation file."""
    rows = pd.read_csv(visits(folder / f"{name}.csv", 170, seed))
    site = {"name": name, "file": folder / f"{name}.csv", "validation": folder / f"{name}-v.csv"}
    rows[rows.patient < 150].to_csv(site["file"], index=False)
    rows[rows.patient >= 150 - shared].to_csv(site["validation"], index=False)
    return site


def test_a_person_in_both_files_counts_once_at_the_site_left_out(tmp_path):
    sites = [two_files(tmp_path, f"s{at}", 100, at) for at in (0, 1)]
    data = {"label": "ill", "group": "patient", "test_fraction": 0}
    output = {"validation": "leave-one-site-out", "report": False, "baselines": False}
    task = {"kind": "classify", "l2": 0}
    table = {"task": task, "data": data, "clients": {"sites": sites}, "output": output}
    row = in_memory(load_config(table), tmp_path / "run").tables["validation"][0]
    other = pd.read_csv(sites[1]["file"])
    model = LogisticRegression(C=np.inf, tol=1e-10).fit(other[["risk"]], other.ill)
    test = pd.concat(pd.read_csv(sites[0][key]) for key in ("file", "validation"))
    errors = (model.predict_proba(test[["risk"]])[:, 1] - test.ill) ** 2
    brier, sums = errors.mean(), (errors - errors.mean()).groupby(test.patient.to_numpy()).sum()
    error = np.sqrt((sums**2).sum() * 170 / 169) / len(test)
    margin = 1.959964 * error / (brier * (1 - brier))
    assert row["brier_upper"] == pytest.approx(expit(logit(brier) + margin), rel=1e-5)


@pytest.mark.parametrize(("task", "tested"), [("clean-labels", 20), ("learn-regularization", 30)])
def test_a_bilevel_task_is_tested_on_nobody_whom_it_trains_on(tmp_path, task, tested):
    site = two_files(tmp_path, "north", 100)
    data = {"label": "ill", "group": "patient"}
    config = load_config({"task": task, "data": data, "clients": {"sites": [site]}})
    shard = build_dataset(config, Roles.of(config.clients, 0)).shards["north"]
    train, validation, held_out = (set(part.groups.seen()) for part in vars(shard).values())
    assert (len(held_out), len(train | validation)) == (tested, 170 - tested)
    assert not held_out & (train | validation)


def test_nobody_is_held_out_if_all_are_in_both_files(tmp_path, caplog):
    site = two_files(tmp_path, "north", 150)
    data = {"label": "ill", "group": "patient"}
    table = {"task": "learn-regularization", "data": data, "clients": {"sites": [site]}}
    result = in_memory(load_config(table, ["rounds=1", "output.report=false"]), tmp_path / "run")
    assert result.metrics.get("accuracy") is None
    assert "Only 0 persons" in caplog.text
