"""The cohort table and survival curves are those of the pooled rows."""

import json
import statistics

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed_server.studies import event_times

DESCRIBE = {"kind": "describe", "covariates": ["age", "ward"]}


def test_the_table_is_that_of_the_pooled_rows(study, patients):
    table = pd.DataFrame(study(patients, "ill", DESCRIBE).tables["cohort"])
    parts = {("all", ""): patients}
    parts |= {("outcome", str(key)): rows for key, rows in patients.groupby("ill")}
    parts |= {("site", key): rows for key, rows in patients.groupby("site")}
    for key, found in table.groupby(["by", "group"]):
        rows = parts.pop(key)
        ages, missing = found.query("variable == 'age'").to_dict("records")
        expected = rows.age.count(), rows.age.mean(), rows.age.std(), rows.age.isna().sum()
        assert (ages["count"], ages["mean"], ages["deviation"], missing["count"]) == pytest.approx(
            expected
        )
        wards = found.query("variable == 'ward' and not missing").set_index("level")["count"]
        assert wards.to_dict() == rows.ward.value_counts().to_dict()
    assert not parts


def test_a_flags_difference_is_the_same_where_its_count_is_withheld(study):
    flag = [*[1] * 10, *[0] * 30, np.nan, *[1] * 20, *[0] * 20]
    rows = pd.DataFrame({"site": np.arange(81) % 2, "flag": flag, "ill": [0] * 41 + [1] * 40})
    table = pd.DataFrame(study(rows, "ill", {"kind": "describe"}).tables["cohort"])
    cell = table.query("by == 'outcome' and variable == 'flag' and not missing").iloc[1]
    assert cell.withheld
    assert pd.isna([cell["count"], cell.ones]).all()
    assert cell.standardised_difference == pytest.approx(0.25 / np.sqrt((3 / 16 + 1 / 4) / 2))


def test_a_deviation_is_exact_where_values_barely_differ(study):
    dose = [*[0.10000000000000142, 0.09999999999999432, 0.1] * 7, *range(1, 22)]
    rows = pd.DataFrame({"site": np.arange(42) % 2, "dose": dose, "ill": np.arange(42) // 21})
    table = pd.DataFrame(study(rows, "ill", {"kind": "describe"}).tables["cohort"])
    cell = table.query("by == 'outcome' and variable == 'dose'").iloc[0]
    assert cell.deviation == pytest.approx(statistics.stdev(dose[:21]), rel=1e-9, abs=0)


def test_curves_and_their_test_are_statsmodels(study, patients):
    duration = pytest.importorskip("statsmodels.duration.survfunc")
    task = DESCRIBE | {"time": "days", "by": "ward", "times": list(range(400))}
    tables = study(patients, "ill", task).tables
    for ward, found in pd.DataFrame(tables["survival"]).query("events > 0").groupby("group"):
        rows = patients[patients.ward == ward]
        fit = duration.SurvfuncRight(rows.days, rows.ill)
        np.testing.assert_allclose(
            found[["time", "at_risk", "survival"]].T, [fit.surv_times, fit.n_risk, fit.surv_prob]
        )
        spread = 1.959964 * fit.surv_prob_se[0] / fit.surv_prob[0] / np.log(fit.surv_prob[0])
        assert found.lower.iloc[0] == pytest.approx(fit.surv_prob[0] ** np.exp(-spread))
    expected = duration.survdiff(patients.days, patients.ill, patients.ward, strata=patients.site)
    test = tables["log_rank"][0]
    assert (test["chi_squared"], test["p_value"], test["df"]) == pytest.approx((*expected, 2))


@pytest.mark.parametrize(
    ("limits", "key"),
    [
        ({"min_rows_per_term": 50}, "min_rows_per_term"),
        ({"min_rows": 100}, "min_rows"),
        ({"min_count": 5}, "min_count"),
    ],
)
def test_a_policy_holds_for_the_complete_cases(study, patients, policy, limits, key):
    south = patients.index[patients.site == "south"]
    patients.loc[south[patients.ward[south] == "C"][2:], "age"] = np.nan
    assert len(south) >= 100
    policy("south", **limits)
    task = {"kind": "glm", "covariates": ["age", "ward"]}
    with pytest.raises(robfed.RunError, match=f"south refuses, by `{key}`"):
        study(patients, "ill", task)
    result = study(patients, "ill", task, network={"quorum": 2})
    assert f"leave out south, which refuses, by `{key}`" in json.dumps(result.summary["warnings"])
    assert [row["site"] for row in result.tables["sites"]] == ["east", "north"]


def test_a_level_stays_text_in_a_spreadsheet(study, patients):
    result = study(patients.replace({"ward": {"C": "=1+1"}}), "ill", DESCRIBE)
    assert ",'=1+1," in (result.folder / "cohort.csv").read_text("utf-8")


def test_a_few_far_times_give_the_same_curve(study, patients):
    fine, coarse = (
        pd.DataFrame(
            study(patients, "ill", DESCRIBE | {"time": "days", "times": times}).tables["survival"]
        ).set_index("time")
        for times in (list(range(41)), [20, 40])
    )
    figures = ["survival", "lower", "upper"]
    np.testing.assert_allclose(coarse[figures], fine.loc[[20, 40], figures])
    assert coarse.events.tolist() == [fine.events.iloc[:21].sum(), fine.events.iloc[21:].sum()]
    assert coarse.at_risk.tolist() == fine.at_risk[[20, 40]].tolist()


def test_very_many_times_give_a_curve_within_a_thousandth(study, monkeypatch):
    """The limits are scaled down with the rows, so that here too intervals stay whole."""
    lifelines, random = pytest.importorskip("lifelines"), np.random.default_rng(0)
    monkeypatch.setattr(event_times, "EXACT_TIMES", 100)
    monkeypatch.setattr(event_times, "NEGLIGIBLE_SHARE", 5e-3)
    death, end = random.lognormal(0, 2, (2, 6000))
    rows = pd.DataFrame({"site": np.arange(6000) % 2, "time": np.minimum(death, end)})
    rows["dead"] = 1 * (death < end)
    times = np.geomspace(0.01, 30, 50).round(3)
    task = {"kind": "describe", "time": "time", "times": times.tolist()}
    found = pd.DataFrame(study(rows, "dead", task).tables["survival"])
    expected = lifelines.KaplanMeierFitter().fit(rows.time, rows.dead).predict(times)
    assert 0 < np.abs(found.survival.to_numpy() - expected.to_numpy()).max() < 1e-3
    assert found.at_risk.tolist() == [(rows.time >= time).sum() for time in times]


def test_levels_that_are_rare_at_each_site_count_in_full(study):
    """So many that some share a slot, with long names, and two that are rare overall."""
    names = [f"{'é' * 200} {at}" for at in range(60)]
    rows = pd.DataFrame({"site": np.arange(720) % 12, "place": np.repeat(names, 12)})
    rows.loc[:1, "place"] = ["secret one", "secret two"]
    rows["ill"] = np.arange(720) // 2 % 2
    result = study(rows, "ill", {"kind": "describe"})
    table = pd.DataFrame(result.tables["cohort"]).query("by == 'all' and variable == 'place'")
    counts = table.set_index("level")["count"].dropna().drop("")
    assert len(counts) >= 58
    assert counts.to_dict() == rows.place.value_counts()[counts.index].to_dict()
    assert "(other levels)" in set(table.level)
    assert not any(b"secret" in each.read_bytes() for each in result.folder.glob("*.*"))
