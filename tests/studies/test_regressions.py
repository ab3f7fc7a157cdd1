"""Estimates against statsmodels on the pooled rows."""

import re

import numpy as np
import pandas as pd
import pytest

import robfed

sm = pytest.importorskip("statsmodels.api")
smf = pytest.importorskip("statsmodels.formula.api")

TERMS = {"covariates": ["age", "ward", "age:ward"], "reference": {"ward": "B"}}
FORMULA = "age * C(ward, Treatment('B'))"
FAMILIES = {
    "binomial": ("ill", sm.families.Binomial, {}),
    "gaussian": ("weight", sm.families.Gaussian, {"offset": "years"}),
    "poisson": ("visits", sm.families.Poisson, {"exposure": "years"}),
}


def ours(name):
    return re.sub(r"(?:C\()?(\w+)(?:,[^[]*|\))?\[(?:T\.)?(.+?)\]", r"\1=\2", name).replace(
        "Intercept", "intercept"
    )


def assert_same(result, names, tolerance=1e-7, **columns):
    table = pd.DataFrame(result.tables["estimates"]).set_index("term")
    assert set(table.index) == set(map(ours, names))
    for column, expected in columns.items():
        found = table.loc[list(map(ours, names)), column]
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=1e-9, err_msg=column)
    assert result.summary["rounds"] <= 10


def pooled_glm(frame, family, formula, **fitting):
    label, kind, extra = FAMILIES[family]
    offsets = {key: frame[column] for key, column in extra.items()}
    return smf.glm(f"{label} ~ {formula}", frame, family=kind(), **offsets).fit(
        tol=1e-13, **fitting
    )


@pytest.mark.parametrize("site_effects", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_glm_is_that_of_the_pooled_complete_cases(study, patients, family, site_effects):
    label, _, extra = FAMILIES[family]
    task = {"kind": "glm", "family": family, "site_effects": site_effects, **TERMS, **extra}
    result, complete = study(patients, label, task), patients.dropna()
    formula = f"0 + site + {FORMULA}" if site_effects else FORMULA
    fit = pooled_glm(complete, family, formula, use_t=family == "gaussian")
    sandwich = pooled_glm(complete, family, formula, cov_type="HC0")
    lower, upper = fit.conf_int().T.to_numpy()
    expected = {"estimate": fit.params, "std_error": fit.bse, "sandwich_std_error": sandwich.bse}
    assert_same(result, fit.params.index, lower=lower, upper=upper, p_value=fit.pvalues, **expected)
    assert result.summary["study"]["log_likelihood"] == pytest.approx(fit.llf)
    covariance = pd.read_csv(result.folder / "covariance.csv", index_col=0)
    theirs = (
        fit.cov_params().rename(index=ours, columns=ours).loc[covariance.index, covariance.index]
    )
    np.testing.assert_allclose(covariance, theirs, rtol=1e-6, atol=1e-12)
    dropped = patients.age.isna().groupby(patients.site).sum().to_dict()
    assert {row["site"]: row["dropped"] for row in result.tables["sites"]} == dropped


def test_errors_are_clustered_by_the_group(study, patients):
    result = study(patients, "ill", {"kind": "glm", **TERMS}, data={"group": "person"})
    complete = patients.dropna()
    groups = {"groups": pd.factorize(complete.person)[0], "use_correction": False}
    fit = pooled_glm(complete, "binomial", FORMULA, cov_type="cluster", cov_kwds=groups)
    assert_same(result, fit.params.index, estimate=fit.params, std_error=fit.bse)


def pooled_cox(frame, formula, event):
    frame = frame.reset_index(drop=True)
    model = smf.phreg(formula, frame, status=frame[event], strata=frame.site, ties="efron")
    return model, model.fit(method="newton", tol=1e-12)


def test_cox_is_stratified_by_site_with_efrons_ties(study, patients):
    result = study(patients, "ill", {"kind": "cox", "time": "days", **TERMS})
    model, fit = pooled_cox(patients.dropna(), f"days ~ {FORMULA}", "ill")
    expected = {"estimate": fit.params, "std_error": fit.bse, "ratio": np.exp(fit.params)}
    assert_same(result, model.exog_names, **expected)
    assert result.summary["study"]["log_likelihood"] == pytest.approx(fit.llf)


def test_coxs_sandwich_is_the_infinitesimal_jackknife(study, patients):
    """Each person's influence is the derivative of the estimate in that person's weight."""
    rows = patients.dropna().query("site == 'south'")
    task = {"kind": "cox", "time": "days", "covariates": ["age"]}
    (row,) = study(rows, "ill", task, data={"group": "person"}).tables["estimates"]
    days, ill, x = rows.days.to_numpy(), rows.ill.to_numpy() == 1, rows.age.to_numpy() - 60

    def score(weights, beta):
        total, risks = 0, weights * np.exp(beta * x)
        for day in np.unique(days[ill]):
            tied = ill & (days == day)
            for gone in np.arange(tied.sum()) / tied.sum():
                share = risks * ((days >= day) - gone * tied)
                total += weights[tied] @ (x[tied] - share @ x / share.sum()) / tied.sum()
        return total

    ones, beta = np.ones(len(x)), row["estimate"]
    slope = (score(ones, beta + 1e-6) - score(ones, beta - 1e-6)) / 2e-6
    nudges = [1e-6 * (rows.person == person).to_numpy() for person in rows.person.unique()]
    changes = [(score(ones + each, beta) - score(ones - each, beta)) / 2e-6 for each in nudges]
    assert row["std_error"] == pytest.approx(np.linalg.norm(changes) / abs(slope), rel=1e-6)


def test_the_move_without_a_site_is_near_that_of_a_refit(study, patients):
    result = study(patients, "ill", {"kind": "glm", "covariates": ["age", "ward"]})
    for row in result.tables["without_site"]:
        fit = pooled_glm(
            patients.dropna().query(f"site != '{row['site']}'"), "binomial", "age + ward"
        )
        refit, error = (each.rename(ours)[row["term"]] for each in (fit.params, fit.bse))
        assert abs(row["estimate"] - refit) < 0.15 * error
    assert max(abs(row["change"]) for row in result.tables["without_site"]) > 0.1


def test_secure_sums_over_grpc_give_the_same_estimates(study, patients):
    task = {"kind": "cox", "time": "days", **TERMS}
    plain = pd.DataFrame(study(patients, "ill", task).tables["estimates"])
    secure = {"privacy": {"secure_sums": True}, "clients": {"per_process": 3}}
    masked = study(patients, "ill", task, transport="grpc", **secure)
    pd.testing.assert_frame_equal(pd.DataFrame(masked.tables["estimates"]), plain, rtol=1e-6)
    assert "without_site" not in masked.tables


def test_a_glm_predicts(study, patients):
    complete = patients.dropna()
    model = study(patients, "ill", {"kind": "glm", "event": 0, **TERMS}).model
    expected = pooled_glm(complete, "binomial", FORMULA).predict(complete)
    np.testing.assert_allclose(model.predict_proba(complete)[:, 1], expected, atol=1e-9)


def test_a_glm_is_scored_on_held_out_rows(study, patients):
    output = {"validation": "sites", "report": False}  # and so with baselines, as by default
    task = {"kind": "glm", **TERMS}
    result = study(patients, "ill", task, data={"test_fraction": 0.3}, output=output)
    assert result.metrics["auc"] > 0.55
    assert [row["auc"] is not None for row in result.tables["validation"]] == [True] * 3


@pytest.mark.parametrize(
    "asked", [{"output": {"validation": "leave-one-site-out"}}, {"data": {"test_fraction": 0.2}}]
)
@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ({"kind": "glm", "site_effects": True}, "and task.site_effects rules that out"),
        ({"kind": "glm", "offset": "years"}, "and task.offset rules that out"),
    ],
)
def test_scores_are_refused_where_there_are_no_predictions(study, patients, asked, task, reason):
    with pytest.raises(robfed.InputError, match=reason):
        study(patients, "ill", task, **asked)


def test_a_cox_model_takes_no_test_rows_at_the_coordinator(study, patients, tmp_path):
    with pytest.raises(
        robfed.InputError, match=r"data\.test needs outcomes that are never censored"
    ):
        study(
            patients, "ill", {"kind": "cox", "time": "days"}, data={"test": tmp_path / "east.csv"}
        )


def test_a_site_with_no_events_leaves_the_other_terms_alone(study, patients):
    patients.loc[patients.site == "south", "ill"] = 0
    task = {"kind": "glm", "covariates": ["age"], "site_effects": True}
    rows = {row["term"]: row for row in study(patients, "ill", task).tables["estimates"]}
    fit = pooled_glm(patients.dropna().query("site != 'south'"), "binomial", "site + age")
    assert rows["age"]["estimate"] == pytest.approx(fit.params["age"])
    assert rows["site=south"]["estimate"] is None


@pytest.mark.parametrize(
    ("change", "task", "message"),
    [
        ("extra = 12 * age", {}, "Collinearity.*'age', 'extra'"),
        ("extra = site == 'east'", {"site_effects": True}, "Collinearity.*'extra.*the site"),
        ("extra = (ill == 1) & (age > 75)", {}, "Separation.*'extra=True'"),
        ("extra = ill + years / 10", {}, "Separation.*'extra"),
        ("extra = (ill == 0) & (age > 70)", {"kind": "cox", "time": "days"}, "Separation.*'extra"),
        ("extra = -days", {"kind": "cox", "time": "extra"}, r"row \d+: the time is negative"),
        ("intercept = age", {"covariates": ["intercept"]}, "Two terms would be named 'intercept'"),
        ("extra = 2 * weight", {"family": "gaussian"}, "follows exactly from the terms"),
        ("ill = ward", {"covariates": ["age"]}, "must have two values"),
        ("extra = age", {"covariates": ["age", "age:ward"]}, "needs each of its parts"),
        ("extra = age", {"covariates": ["__import__('os')"]}, "has no column"),
        ("extra = ward", {"reference": {"extra": "Z"}}, "must be one of 'A', 'B', 'C'"),
        ("extra = ward", {"reference": {"ward": "A"}}, "not in `covariates`"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_named(study, patients, change, task, message):
    task = {"kind": "glm", "covariates": ["age", "extra"]} | task
    with pytest.raises(robfed.InputError, match=message):
        study(patients.eval(change), "weight" if "family" in task else "ill", task)


def test_a_missing_site_stops_the_study_or_is_named(study, patients):
    task = {"kind": "glm", "covariates": ["age"]}
    silent = {"byzantine": [{"attack": "silent", "after": 3}]}
    with pytest.raises(robfed.RunError, match="Missing: client-01"):
        study(patients, "ill", task, clients=silent)
    result = study(patients, "ill", task, clients=silent, network={"quorum": 3})
    assert any("leave out client-01" in warning for warning in result.summary["warnings"])
    fit = pooled_glm(patients.dropna(), "binomial", "age")
    assert_same(result, fit.params.index, estimate=fit.params, std_error=fit.bse)


def test_the_heart_data(study, data_folder):
    names = [
        "age",
        "sex",
        "cp",
        "trestbps",
        "chol",
        "fbs",
        "restecg",
        "thalach",
        "exang",
        "oldpeak",
        "slope",
        "ca",
        "thal",
        "grade",
    ]
    files = sorted((data_folder / "tabular/heart-disease").glob("processed.*.data"))
    frames = (
        pd.read_csv(f, names=names, na_values="?").assign(site=f.suffixes[0][1:]) for f in files
    )
    heart = pd.concat(frames, ignore_index=True).eval("ill = 1 * (grade > 0)")
    terms = ["age", "sex", "cp", "thalach", "exang", "oldpeak"]
    result = study(heart, "ill", {"kind": "glm", "covariates": terms}, data={"categorical": ["cp"]})
    complete = heart.dropna(subset=terms).astype({"cp": int})
    fit = pooled_glm(complete, "binomial", "age + sex + C(cp) + thalach + exang + oldpeak")
    assert_same(result, fit.params.index, estimate=fit.params, std_error=fit.bse)


def test_lung_cancer_by_institution(study, data_folder):
    lung = pd.read_csv(data_folder / "tabular/lung/lung.csv").dropna(subset="inst")
    lung = lung.rename(columns={"ph.ecog": "ecog"}).assign(site=lung.inst.astype(int))
    result = study(
        lung, "status", {"kind": "cox", "time": "time", "covariates": ["age", "sex", "ecog"]}
    )
    complete = lung.dropna(subset="ecog").eval("dead = status - 1")
    model, fit = pooled_cox(complete, "time ~ age + sex + ecog", "dead")
    assert_same(result, model.exog_names, estimate=fit.params, std_error=fit.bse)


def test_the_stroke_trial_by_country(study, data_folder):
    columns = ["COUNTRY", "ID14", "RXASP", "AGE", "SEX", "RCONSC"]
    trial = pd.read_csv(data_folder / "tabular/stroke-trial/ist.csv", usecols=columns)
    trial = trial.assign(site=pd.factorize(trial.COUNTRY)[0], ill=trial.ID14)
    result = study(trial, "ID14", {"kind": "glm", "covariates": columns[2:]})
    fit = pooled_glm(trial, "binomial", " + ".join(columns[2:]))
    assert_same(result, fit.params.index, estimate=fit.params, std_error=fit.bse)
    cohort = pd.DataFrame(result.tables["cohort"]).query("variable == 'RXASP' and not missing")
    assert cohort.query("by == 'all'")["count"].tolist() == [9715, 9720]
    assert cohort.query("by == 'outcome' and group == '1'")["count"].tolist() == [909, 872]


def test_cox_converges_with_a_rare_and_strong_risk(study):
    """Newton's first step is then several times too long."""
    random, places = np.random.default_rng(1), np.arange(1500)
    marker = 1 * (places % 40 == 0)
    days = random.exponential(np.exp(-4.0 * marker))
    frame = pd.DataFrame(
        {"site": places % 3, "marker": marker, "days": days, "ill": places % 7 > 0}
    )
    frame["ill"] *= 1
    result = study(frame, "ill", {"kind": "cox", "time": "days"})
    model = smf.phreg("days ~ marker", frame, status=frame.ill, strata=frame.site, ties="efron")
    fit = model.fit(start_params=[4.0], method="newton", tol=1e-12)
    assert_same(result, model.exog_names, estimate=fit.params, std_error=fit.bse)


@pytest.mark.parametrize("extreme", [6e3, 1e6, 1e9])
@pytest.mark.parametrize("task", [{"kind": "cox", "time": "days"}, {"kind": "glm"}])
def test_a_true_extreme_value_changes_nothing(study, patients, task, extreme):
    """The first to die has a risk so high that its term of the likelihood is 1."""
    task, first = task | {"covariates": ["age", "ward"]}, patients.dropna().iloc[:1]
    more = pd.concat([patients, first.assign(age=extreme, days=0.5, ill=1)], ignore_index=True)
    plain, found = (
        pd.DataFrame(study(f, "ill", task).tables["estimates"]) for f in (patients, more)
    )
    pd.testing.assert_frame_equal(found, plain, rtol=1e-6)


@pytest.mark.parametrize(
    ("label", "values", "event"),
    [
        ("CNSR", (1, 0), 0),
        ("alive", ("yes", "no"), "no"),
        ("vital", ("LIVING", "DECEASED"), "DECEASED"),
        ("status", ("ongoing", "failed"), "failed"),
    ],
)
def test_an_event_that_is_not_plain_is_asked_for(study, patients, label, values, event):
    task = {"kind": "cox", "time": "days", "covariates": ["age"]}
    rows = patients.assign(**{label: np.array(values)[patients.ill]})
    with pytest.raises(robfed.InputError, match=r"Name it in task\.event"):
        study(rows, label, task)
    found = study(rows, label, task | {"event": event}).tables["estimates"]
    assert found[0] == pytest.approx(study(patients, "ill", task).tables["estimates"][0])


def test_cox_needs_no_censored_row(study, patients):
    rows = patients.dropna().assign(ill=1)
    result = study(rows, "ill", {"kind": "cox", "time": "days", "covariates": ["age"]})
    model, fit = pooled_cox(rows, "days ~ age", "ill")
    assert_same(result, model.exog_names, estimate=fit.params, std_error=fit.bse)
    assert "(censored)" not in (result.folder / "cohort.csv").read_text("utf-8")


def test_validation_is_of_the_studys_event(study, patients):
    task, output = (
        {"kind": "glm", "covariates": ["age"], "event": 0},
        {"validation": "leave-one-site-out"},
    )
    scores = pd.DataFrame(study(patients, "ill", task, output=output).tables["validation"])
    expected = 1 - patients.dropna().groupby("site").ill.mean()
    np.testing.assert_allclose(scores.observed, expected)


def test_one_sites_own_level_fails_only_its_row_of_validation(study, patients):
    patients.loc[(patients.site == "south") & (patients.ward == "A"), "ward"] = "D"
    task, output = {"kind": "glm", "covariates": ["ward"]}, {"validation": "leave-one-site-out"}
    east, north, south = study(patients, "ill", task, output=output).tables["validation"]
    assert None not in (east["auc"], north["auc"])
    assert "'ward=D'" in south["note"]


def test_errors_are_not_clustered_on_a_few_groups(study, patients):
    rows, task = (
        patients.assign(unit=patients.site + patients.ward),
        {"kind": "glm", "covariates": ["age"]},
    )
    with pytest.raises(robfed.InputError, match="fewer than 30 clusters"):
        study(rows, "ill", task, data={"group": "unit"})
    (_, row) = study(rows, "ill", task | {"errors": "model"}, data={"group": "unit"}).tables[
        "estimates"
    ]
    assert (row["std_error"] > 0, row["sandwich_std_error"]) == (True, None)
