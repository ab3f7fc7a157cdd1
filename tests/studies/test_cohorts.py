"""The cohort table and survival curves, and what a site withholds of them."""

import json
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed_common.studies import cohort
from robfed_common.studies.census import is_small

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


def test_no_small_cell_follows_from_what_is_sent():
    """By brute force: tables that give the same reply and totals differ in each small cell."""
    tables = np.array(list(product((0, 1, 2, 3, 4, 5), repeat=4))).reshape(-1, 2, 2)
    alike = defaultdict(list)
    for table in tables:
        block = cohort._block(table.sum(axis=1, keepdims=True), table, 3)
        assert not is_small(block[..., cohort.COUNT], 3).any()
        alike[block.tobytes(), *table.sum(axis=0)].append(table)
    for (_, *totals), same in alike.items():
        if min(totals) >= 3 and max(totals) <= 5:  # so that every such table is among ours
            is_fixed = np.ptp(same, axis=0) == 0
            assert not (is_fixed & is_small(same[0], 3)).any()


def test_a_site_hides_small_cells_and_single_times(study, patients, policy):
    south = patients.index[patients.site == "south"]
    patients.loc[south, "age"] = patients.age.fillna(60)
    patients.loc[south[:2], "age"] = np.nan
    patients.loc[south[patients.ill[south] == 1][3:], "ward"] = "A"
    policy("south", min_count=5)
    result = study(patients, "ill", DESCRIBE | {"time": "days"})
    table = pd.DataFrame(result.tables["cohort"])
    missing = table.query("variable == 'age' and missing").set_index(["by", "group"])
    assert pd.isna(missing.loc["site", "south"]["count"])
    assert missing.loc["all", ""]["withheld"] == 1
    others = patients.query("site != 'south'")
    assert missing.loc["all", ""]["count"] == others.age.isna().sum()
    wards = table.query("variable == 'ward' and by == 'outcome' and group == '1' and level == 'B'")
    assert wards[["count", "withheld"]].values.tolist() == [
        [len(others.query("ill and ward == 'B'")), 1]
    ]

    alone = study(patients.loc[south], "ill", DESCRIBE | {"time": "days"})
    curve = pd.DataFrame(alone.tables["survival"])[["events", "censored"]]
    assert not is_small(curve.to_numpy(), 5).any()
    assert curve.sum().sum() == len(south)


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
    result = study(patients, "ill", {"kind": "glm", "covariates": ["age", "ward"]})
    assert f"leave out south, which refuses, by `{key}`" in json.dumps(result.summary["warnings"])
    assert [row["site"] for row in result.tables["sites"]] == ["east", "north"]


def test_a_level_stays_text_in_a_spreadsheet(study, patients):
    result = study(patients.replace({"ward": {"C": "=1+1"}}), "ill", DESCRIBE)
    assert ",'=1+1," in (result.folder / "cohort.csv").read_text("utf-8")


def test_a_few_far_times_give_the_same_curve(study, patients):
    """Rows that leave early must not count as at risk until the next of the times."""
    fine, coarse = (
        pd.DataFrame(
            study(patients, "ill", DESCRIBE | {"time": "days", "times": times}).tables["survival"]
        ).set_index("time")
        for times in (list(range(41)), [20, 40])
    )
    figures = ["survival", "lower", "upper"]
    np.testing.assert_allclose(coarse[figures], fine.loc[[20, 40], figures])
    assert coarse.events.tolist() == [fine.events.iloc[:21].sum(), fine.events.iloc[21:].sum()]
    assert coarse.at_risk.tolist() == fine.at_risk[[0, 21]].tolist()


@pytest.fixture
def two_ill(patients):
    """One site, where two of those on ward A are ill."""
    rows = patients.query("site == 'east'").dropna()
    return rows.drop(rows.query("ward == 'A' and ill == 1").index[2:])


def test_curves_do_not_give_back_a_hidden_cell(study, two_ill, policy):
    policy("east", min_count=5)
    tables = study(two_ill, "ill", DESCRIBE | {"time": "days", "by": "ward"}).tables
    table = pd.DataFrame(tables["cohort"]).query("variable == 'ward' and by == 'outcome'")
    hidden = set(table.query("withheld > 0 and not missing").level)
    assert {row["group"] for row in tables["log_rank"] if not row["rows"]} == hidden
    assert len(hidden) == 2


def test_the_mean_of_zeros_and_ones_is_a_count_too(study, two_ill, policy):
    policy("east", min_count=5)
    rows = two_ill.assign(flag=1 * (two_ill.ward == "A"))
    table = study(rows, "ill", {"kind": "describe", "covariates": ["flag"]}).tables["cohort"]
    means = pd.DataFrame(table).query("variable == 'flag' and not missing").groupby("by")["mean"]
    assert means.count().to_dict() == {"all": 1, "outcome": 0, "site": 1}


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_a_model_does_not_give_back_a_reference_level(study, two_ill, policy, family):
    """Its two events in a logistic model, or else its two complete cases."""
    policy("east", min_count=5)
    if family == "gaussian":
        two_ill.loc[(two_ill.ward == "A") & (two_ill.ill == 0), "age"] = np.nan
    task = {"kind": "glm", "family": family, "covariates": ["age", "ward"]}
    with pytest.raises(robfed.RunError, match="east refuses, by `min_count`"):
        study(two_ill, "ill" if family == "binomial" else "weight", task)
