"""Holds a study's tables of its model to statsmodels and lifelines on the pooled rows."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, f, t

from support.pooled_rows import close

lifelines = pytest.importorskip("lifelines")


def compare_model(pooled, tables, found):
    ours = tables["estimates"].set_index("term")
    design, fit = pooled.design(), pooled.fit(ours.estimate)
    assert [n for n in ours.index if not n.startswith(("site=", "intercept"))] == list(design)
    terms = pd.DataFrame(np.eye(len(fit.names)), fit.names)
    _compare_effects(ours.loc[list(design)], fit, terms.loc[list(design)])
    if fit.sandwich is not None:
        errors = np.sqrt(fit.sandwich.diagonal()[: design.shape[1]])
        close(ours.sandwich_std_error[list(design)], errors, what="sandwich")
    for stratum in fit.names[design.shape[1] :]:
        name = f"site={stratum}" if stratum else "intercept"
        if name in ours.index and pd.notna(ours.estimate[name]):
            weights = terms.loc[stratum] - design.median() @ terms.loc[list(design)]
            _compare_effects(ours.loc[[name]], fit, [weights])
    _compare_joint_tests(pooled, tables, fit, terms)
    for name, curve in tables.get("splines", pd.DataFrame(columns=["term"])).groupby("term"):
        rows = pooled.complete.iloc[[0] * len(curve)].reset_index()
        at, base = (
            pooled.design(rows.assign(**{name: curve[c].to_numpy()}))
            for c in ("value", "reference")
        )
        _compare_effects(curve, fit, (at - base) @ terms.loc[list(design)])
    assert ("splines" in tables) == ("splines" in pooled.task)
    if "exposure_of_interest" in pooled.task:
        _compare_subgroups(pooled, tables["subgroups"], ours.estimate)
    if "site_estimates" in tables:
        _compare_sites(pooled, tables, list(design))
    if pooled.study.kind == "cox":
        _compare_hazards(pooled, tables, found, fit)


def _compare_effects(ours, fit, weights):
    weights = np.array(weights, float)
    estimates, errors = weights @ fit.params, np.sqrt(np.vecdot(weights @ fit.covariance, weights))
    close(ours.estimate, estimates, errors, "estimates")
    close(ours.std_error, errors, what="errors")
    if "lower" in ours:
        close(ours.lower, estimates - fit.tails.isf(0.025) * errors, errors, "lower")
        close(ours.upper, estimates + fit.tails.isf(0.025) * errors, errors, "upper")
        close(ours.p_value, 2 * fit.tails.sf(np.abs(estimates / errors)), 1, "p-values")


def _wald(fit, weights):
    estimates, size = np.array(weights) @ fit.params, len(weights)
    statistic = estimates @ np.linalg.solve(weights @ fit.covariance @ weights.T, estimates)
    freedom = getattr(fit.tails, "args", None)
    return statistic, f.sf(statistic / size, size, *freedom) if freedom else chi2.sf(
        statistic, size
    )


def _compare_joint_tests(pooled, tables, fit, terms):
    expected = []
    for covariate in pooled.task["covariates"]:
        own = list(pooled.variant([covariate]).design())
        for chosen in own, [name for name in own if "'" in name]:
            if len(own) > 1 and chosen:
                expected.append([len(chosen), *_wald(fit, terms.loc[chosen].to_numpy())])
    assert ("joint_tests" in tables) == bool(expected)
    if expected:
        close(tables["joint_tests"][["df", "chi_squared", "p_value"]], expected, 1, "joint tests")


def _compare_subgroups(pooled, table, start):
    exposure = pooled.task["exposure_of_interest"]
    names = list((crude := pooled.variant([exposure])).design())
    for level, own in ("unadjusted", crude), ("adjusted", pooled):
        ours = table[(table.variable == "") & (table.level == level)].set_index("term")
        fit = own.fit(ours.estimate.combine_first(start))
        _compare_effects(ours, fit, pd.DataFrame(np.eye(len(fit.names)), fit.names).loc[names])
    for variable in pooled.task.get("subgroups", ()):
        fit, levels = pooled.subgroup(variable).fit(start), pooled.levels(variable)
        terms = pd.DataFrame(np.eye(len(fit.names)), fit.names)
        products = [f"{name}:{variable}={level}" for name in names for level in levels[1:]]
        ours = table[table.variable == variable]
        assert sorted(ours.level) == sorted(levels * len(names))
        added = terms.reindex(ours.term + f":{variable}=" + ours.level).fillna(0).to_numpy()
        _compare_effects(ours, fit, terms.loc[ours.term].to_numpy() + added)
        p_value = _wald(fit, terms.loc[products].to_numpy())[1]
        close(ours.p_interaction, [p_value] * len(ours), 1, "interaction")


def _compare_sites(pooled, tables, names):
    from statsmodels.stats.meta_analysis import combine_effects

    for site, ours in tables["site_estimates"].set_index("term").groupby("site"):
        if set(names) <= set(ours.index):  # statsmodels has no answer where some term has none
            fit = pooled.variant(site=site, penalty=None).fit(ours.estimate)
            _compare_effects(ours.loc[names], fit, np.eye(len(names), len(fit.names)))
    for term, own in tables["site_estimates"].groupby("term"):
        if len(own) < 2:
            continue
        ours = tables["heterogeneity"].set_index("term").loc[term]
        shift = own.estimate.mean()  # its Q loses digits far from 0
        with np.errstate(invalid="ignore"):
            meta = combine_effects(np.array(own.estimate - shift), np.array(own.std_error**2), "dl")
        # statsmodels lets τ² and I² fall below 0.
        mean, error = meta.mean_effect_fe, meta.sd_eff_w_fe
        mean, error = (meta.mean_effect_re, meta.sd_eff_w_re) if meta.tau2 > 0 else (mean, error)
        close([ours.i_squared, ours.q], [max(meta.i2, 0), meta.q], 1, "I²")
        close(ours.tau_squared, max(meta.tau2, 0), error**2, "τ²")
        reach = t.isf(0.025, len(own) - 2) * np.sqrt(max(meta.tau2, 0) + error**2)
        expected = shift + mean + np.array([0, -1.959963985 * error, reach])
        close(ours[["estimate", "lower", "prediction_upper"]], expected, error, "random effects")


def _compare_hazards(pooled, tables, found, fit):
    rows, design = pooled.complete, pooled.design()
    assert found["events"] == rows.y.sum()
    if not pooled.task.get("penalty"):
        close(found["log_likelihood"], pooled.model.loglike(fit.params), what="likelihood")
        _compare_proportionality(pooled, tables["proportional_hazards"], fit)
    if "baseline_hazard" not in tables:
        assert "horizon" not in pooled.task
        return
    levels = {name: pooled.levels(name)[0] for name in pooled.columns}
    centre = pooled.design(pd.DataFrame([levels | found["centres"]])).iloc[0]
    risks, events = np.exp((design - centre) @ fit.params), rows.time[rows.y == 1]
    at_risk = risks.groupby(rows.time).sum()[::-1].cumsum()[events]
    ours = tables["baseline_hazard"].set_index("time").cumulative_hazard
    close(
        ours, [(1 / at_risk[at_risk.index <= time]).sum() for time in ours.index], 1e-2, "baseline"
    )
    for row in tables.get("validation", pd.DataFrame()).itertuples():
        own = rows.site == row.site
        compare_scores(row, rows[own], ours[found["horizon"]] * risks[own], found["horizon"])


def _compare_proportionality(pooled, ours, fit):
    design = pooled.design()
    frame = (design - design.median()).join(pooled.complete[["time", "y", "site"]])
    model = lifelines.CoxPHFitter(strata="site")
    with suppress(lifelines.exceptions.ConvergenceError):  # as on an extreme value
        model.fit(frame, "time", "y", initial_point=fit.params * design.std().to_numpy())
        test = lifelines.statistics.proportional_hazard_test(model, frame, "identity")
        if pooled.complete.query("y == 1").time.nunique() > 1:
            expected = test.summary.test_statistic[list(design)]
            close(ours.chi_squared[:-1], expected, 1, "proportional hazards")


def compare_scores(row, rows, hazards, horizon):
    """Checks a row of validation.csv, given each patient's hazard by the horizon."""
    if pd.isna(row.rows):
        assert len(rows) < 10 or rows.y.sum() < 3, row
        return
    assert row.rows == len(rows)
    index = -np.log(hazards).round(9)
    close(row.c_index, lifelines.utils.concordance_index(rows.time, index, rows.y), what="C")
    close(row.predicted, 1 - np.exp(-hazards).mean(), 1e-2, "predicted")
    if pd.notna(row.observed):
        observed = 1 - lifelines.KaplanMeierFitter().fit(rows.time, rows.y).predict(horizon)
        close(row.observed, observed, what="observed")
        close(row.calibration_intercept, np.log(observed / row.predicted), 1, "in the large")
