"""The cohort table and survival curves, and what a site withholds of them."""

import json
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

from robfed_common.studies import cohort
from robfed_common.studies.suppression import is_small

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
