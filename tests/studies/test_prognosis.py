"""A Cox model's absolute risks, and their validation at sites that had no part in it."""

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed.model import prediction_table, read_raw_rows
from robfed_common.studies.concordance import concordance
from support.pooled_models import compare_scores, lifelines
from support.pooled_rows import sm

COX = {"kind": "cox", "time": "time", "covariates": ["age", "ward"], "horizon": 15}


@pytest.fixture
def rows(patients):
    return patients.rename(columns={"days": "time", "ill": "y"}).drop(columns="person").dropna()


def hazards(fitted, scored):
    """statsmodels' hazard of each scored row by the horizon, from a fit to the other rows."""
    design = [
        each[["age"]].assign(B=each.ward == "B", C=each.ward == "C") for each in (fitted, scored)
    ]
    data = fitted.time, design[0].astype(float), fitted.y
    params = sm.PHReg(*data, strata=fitted.site, ties="efron").fit().params
    ((times, before, _),) = sm.PHReg(*data).baseline_cumulative_hazard(params)
    return before[times.searchsorted(15, "right")] * np.exp(design[1].astype(float) @ params)


@pytest.mark.parametrize("event", [0, 1])
def test_a_saved_model_predicts_the_risk_without_a_time(study, rows, event):
    result = study(rows.assign(y=1 * (rows.y == event)), "y", COX | {"event": event})
    risks = robfed.load_model(result.folder).predict_proba(rows[["age", "ward"]])[:, event]
    assert risks == pytest.approx(1 - np.exp(-hazards(rows, rows)), rel=1e-6)


def test_a_row_with_a_missing_cell_gets_no_risk(study, rows):
    model, new = study(rows, "y", COX).model, {"age": [60, None, 70], "ward": ["A", "B", None]}
    with pytest.raises(robfed.InputError, match="2 of 3 rows lack a known value of 'age', 'ward'"):
        model.predict(new)
    _, first, *others = prediction_table(model, read_raw_rows(model._spec, new))
    assert float(first[2]) == pytest.approx(model.predict_proba({"age": [60], "ward": ["A"]})[0, 1])
    assert others == [[""] * 3] * 2


def test_each_site_scores_a_model_that_never_saw_it(study, rows):
    result = study(rows, "y", COX, output={"validation": "leave-one-site-out"})
    scores = pd.DataFrame(result.tables["validation"])
    assert scores.c_index.count() == 3
    for row in scores.itertuples():
        own = rows[rows.site == row.site]
        expected = hazards(rows[rows.site != row.site], own)
        compare_scores(row, own, expected, 15)
        fit = sm.PHReg(own.time, np.log(expected), own.y, ties="efron").fit()
        assert row.calibration_slope == pytest.approx(fit.params[0], rel=1e-6)
        assert row.calibration_slope_upper == pytest.approx(fit.conf_int()[0, 1], rel=1e-6)
    (mean,) = (each for each in result.tables["validation_summary"] if each["score"] == "c_index")
    assert mean["lower"] < np.average(scores.c_index, weights=scores.rows) < mean["upper"]


@pytest.mark.parametrize("transport", ["memory", pytest.param("grpc", marks=pytest.mark.slow)])
def test_a_plan_fits_on_some_sites_and_validates_on_others(study, rows, transport):
    result = study(rows, "y", COX | {"validation_sites": ["north"]}, transport=transport)
    fitted, own = rows[rows.site != "north"], rows[rows.site == "north"]
    assert result.summary["study"]["rows"] == len(fitted)
    assert not result.summary["warnings"]
    (row,) = pd.DataFrame(result.tables["validation"]).itertuples()
    assert (row.site, row.scheme) == ("north", "external")
    compare_scores(row, own, hazards(fitted, own), 15)
    bins = pd.DataFrame(result.tables["calibration"])
    groups = np.repeat(np.arange(len(bins)), bins.rows)
    for at, members in own.iloc[hazards(fitted, own).argsort()].groupby(groups):
        survival = lifelines.KaplanMeierFitter().fit(members.time, members.y).predict(15)
        assert bins.observed[at] == pytest.approx(1 - survival)


def test_a_validation_site_says_how_many_rows_it_could_not_score(study, rows):
    rows.loc[rows.index[rows.site == "north"][:40], "ward"] = "intensive care"
    (row,) = study(rows, "y", COX | {"validation_sites": ["north"]}).tables["validation"]
    assert row["note"] == "40 more rows lack a cell, or have an unknown category."


def test_a_baseline_that_is_out_of_range_is_refused(study, rows):
    with pytest.raises(robfed.InputError, match=r"data\.scales is far from the rows"):
        study(rows.assign(age=rows.age + 5000), "y", COX, data={"scales": {"age": [0, 1000]}})


def test_hazards_that_cross_fail_the_test(study, rows):
    is_b, random = rows.ward == "B", np.random.default_rng(0)
    rows["time"] = 10 * random.weibull(np.where(is_b, 0.5, 2))
    tests = pd.DataFrame(study(rows, "y", COX).tables["proportional_hazards"]).set_index("term")
    assert tests.p_value["ward=B"] < 0.01 < tests.p_value["age"]
    assert tests.p_value["(all terms)"] < 0.01


def test_the_error_of_harrells_c_is_the_jackknifes():
    random = np.random.default_rng(0)
    risks, is_event = random.integers(20, size=150), random.random(150) < 0.7
    times = np.ceil(random.exponential(30 / (1 + risks)))
    index, error = concordance(times, is_event, risks, np.arange(150))
    assert index == pytest.approx(lifelines.utils.concordance_index(times, -risks, is_event))
    others = [
        concordance(times[at], is_event[at], risks[at], np.arange(149)).value
        for at in ~np.eye(150, dtype=bool)
    ]
    assert error == pytest.approx(np.std(others) * 149**0.5, rel=0.03)
