"""Holds a study to statsmodels and lifelines on its pooled rows, and a refusal to its reason."""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.stats import chi2, norm, t

import robfed

sm = pytest.importorskip("statsmodels.api")
lifelines = pytest.importorskip("lifelines")

LEAST = 3
FAMILIES = {"binomial": "Binomial", "gaussian": "Gaussian", "poisson": "Poisson"}


def verdict(study, folder):
    """Returns "equal", or the kind of a refusal that is true. Anything else fails an assertion."""
    pooled = Pooled(study)
    with warnings.catch_warnings():
        try:
            result = study.run(folder)
        except robfed.InputError as error:
            warnings.simplefilter("ignore")
            return pooled.reason(str(error))
        warnings.simplefilter("ignore")
        pooled.compare(result.summary["study"])
    return "equal"


def close(found, expected, scale=0.0, what=""):
    found, expected = np.array(found, float), np.array(expected, float)
    is_close = np.abs(found - expected) <= 1e-6 * np.maximum(np.abs(expected), scale) + 1e-300
    assert (is_close | (np.isnan(found) & np.isnan(expected))).all(), (what, found, expected)


class Pooled:
    def __init__(self, study):
        self.study, self.task, rows = study, study.task, study.rows.copy()
        self.columns = [name for name in self.task["covariates"] if ":" not in name]
        if self.task.get("by") == "flag" and rows.flag.dtype != object:
            rows["flag"] = rows.flag.map(lambda value: f"{value:g}", "ignore").astype(object)
        if "time" in rows:
            rows["time"] = rows.time.map(lambda time: float(f"{time:.10g}") * (time >= 1e-12))
        rows["person"] = rows.get("person", rows.index)
        self.rows = rows
        self.complete = rows.dropna(subset=[*self.columns, *["time"] * (study.kind == "cox")])
        self.is_event = self.complete.y == self.task.get("event", 1)
        self.has_strata = study.kind == "cox" or self.task.get("site_effects")

    def design(self):
        rows, terms = self.complete, {}
        for covariate in self.task["covariates"]:
            for factors in product(*(self._factors(rows, n) for n in covariate.split(":"))):
                names, values = zip(*factors, strict=True)
                terms[":".join(names)] = np.prod(values, axis=0)
        return pd.DataFrame(terms, rows.index, dtype=float)

    def _factors(self, rows, name):
        if self.rows[name].dtype != object:
            return [(name, rows[name])]
        levels = sorted(self.rows[name].dropna().unique())
        reference = self.task.get("reference", {}).get(name, levels[0] if levels else None)
        return [(f"{name}={each}", rows[name] == each) for each in levels if each != reference]

    def compare(self, found):
        tables = {name: pd.DataFrame(table) for name, table in found["tables"].items()}
        if self.study.kind != "describe":
            assert found["rows"] == len(self.complete)
            assert found["dropped"] in (None, len(self.rows) - len(self.complete))
            assert found["dropped"] not in range(1, LEAST)
            self._compare_model(tables["estimates"].set_index("term"), found)
        if "time" in self.task:
            self._compare_curves(tables["survival"], tables["log_rank"].set_index("group"))
        if "complete_cases" not in tables:
            self._compare_cohort(tables["cohort"], self.rows)
        else:
            dropped = self.rows.drop(self.complete.index)
            parts = [dropped, *(own for _, own in dropped.groupby("y"))]
            holders = (own.person[own[n].notna()] for own in parts for n in ("y", *self.columns))
            assert any(0 < each.nunique() < LEAST for each in holders)
            self._compare_cohort(tables["complete_cases"], self.complete)

    def _compare_model(self, table, found):
        design, rows, kind = self.design(), self.complete, self.study.kind
        names = list(design)
        assert [n for n in table.index if not n.startswith(("site=", "intercept"))] == names
        # Both fits go by Newton's method from centred columns. The start changes no optimum.
        centres = design.median()
        start = table.estimate[names].to_numpy()
        if kind == "cox":
            model = sm.PHReg(rows.time, design - centres, rows.y, strata=rows.site, ties="efron")
            fit = model.fit(start_params=start, method="newton", tol=1e-12, maxiter=5)
            close(table.estimate, fit.params, fit.bse, "estimates")
            close(table.std_error, fit.bse, what="errors")
            close(found["log_likelihood"], fit.llf, what="likelihood")
            assert found["events"] == rows.y.sum()
            return
        y = self.is_event * 1 if kind == "binomial" else rows.y
        strata = rows.site if self.has_strata else pd.Series("", rows.index)
        if kind != "gaussian":  # a site whose outcomes are all alike has no finite intercept
            spread = y.groupby(strata).transform("nunique" if kind == "binomial" else "max")
            kept = spread > (kind == "binomial")
            y, rows, design, strata = y[kept], rows[kept], design[kept], strata[kept]
        intercepts = pd.get_dummies(strata, dtype=float)
        offsets = {key: rows.years for key in ("offset", "exposure") if key in self.task}
        family = getattr(sm.families, FAMILIES[kind])()
        model = sm.GLM(y, pd.concat([design - centres, intercepts], axis=1), family, **offsets)
        plain = model.fit(tol=1e-11, tol_criterion="params", maxiter=300, use_t=kind == "gaussian")
        # Its own sandwich is 0 / 0 where a fitted chance rounds to 1, so this is from its parts.
        scores = (pd.DataFrame(model.exog, rows.index).T * plain.resid_response).T
        influence = scores.groupby(rows.person).sum() @ np.array(plain.normalized_cov_params)
        sandwich, covariance = np.array(influence.T @ influence), np.array(plain.cov_params())
        tails = t(plain.df_resid) if kind == "gaussian" else norm
        if self.task.get("errors") == "sandwich" or "group" in self.study.data:
            covariance, tails = sandwich, norm
        ours, estimates = table.loc[names], plain.params[names].to_numpy()
        errors, robust = (np.sqrt(each.diagonal()[: len(names)]) for each in (covariance, sandwich))
        close(ours.estimate, estimates, errors, "estimates")
        close(ours.std_error, errors, what="errors")
        close(ours.sandwich_std_error, robust, what="sandwich")
        close(ours.lower, estimates - tails.isf(0.025) * errors, errors, "lower")
        close(ours.upper, estimates + tails.isf(0.025) * errors, errors, "upper")
        close(ours.p_value, 2 * tails.sf(np.abs(estimates / errors)), 1, "p-values")
        for stratum in intercepts:
            name = f"site={stratum}" if stratum else "intercept"
            if name in table.index and pd.notna(table.estimate[name]):
                weights = np.append(-centres, intercepts.columns == stratum)
                error = np.sqrt(weights @ covariance @ weights)
                close(table.estimate[name], weights @ plain.params, error, name)
                close(table.std_error[name], error, what=name)

    def _compare_curves(self, table, groups):
        by = self.task.get("by")
        rows = self.rows.assign(group=self.rows[by] if by else "all").dropna(
            subset=["group", "time"]
        )
        assert list(groups.index) == sorted(self.rows[by].dropna().unique() if by else ["all"])
        for name, own in rows.groupby("group"):
            ours, curve = (
                table[table.group == name],
                lifelines.KaplanMeierFitter().fit(own.time, own.y),
            )
            assert ours.at_risk.tolist() == [(own.time >= time).sum() for time in ours.time]
            assert ours.events.cumsum().tolist() == [
                own.y[own.time <= at].sum() for at in ours.time
            ]
            bands = pd.concat([curve.survival_function_, curve.confidence_interval_], axis=1)
            expected = bands.reindex(ours.time, method="ffill").to_numpy()
            expected[ours.at_risk == 0] = np.nan
            close(ours[["survival", "lower", "upper"]], expected, 1e-3, "curves")
            medians = [lifelines.utils.median_survival_times(bands[each]) for each in bands]
            medians = [np.nan if np.isinf(each) else each for each in medians]
            close(groups.loc[name, ["median", "median_lower", "median_upper"]], medians)
            assert groups.rows[name] == len(own)
        if len(groups) > 1 and groups.df.iloc[0] == len(groups) - 1:
            statistic, p_value = _log_rank(rows)
            close(groups[["chi_squared", "p_value"]].iloc[0], [statistic, p_value], 1e-3, "test")

    def _compare_cohort(self, table, rows):
        for cell in table.itertuples():
            own = rows
            if cell.by == "outcome":
                own = rows[rows.y == int(cell.group)]
            elif cell.by == "site":
                own = rows[self._teams()[rows.index] == cell.group]
            values = own[cell.variable]
            if cell.level == "(other levels)":
                named = table.level[table.variable == cell.variable]
                is_in = values.notna() & ~values.isin(named)
            elif cell.level:
                is_in = values.astype(str) == cell.level
            else:
                is_in = values.isna() == cell.missing
            if not (cell.level or cell.missing or pd.isna(cell.mean)):
                spread = np.nan_to_num(values.std())
                close([cell.mean, cell.deviation], [values.mean(), values.std()], spread, cell)
            if pd.isna(cell.count):
                is_level = cell.by != "site" and cell.level
                assert cell.withheld
                assert not is_level or own.person[is_in].nunique() < 100
                continue
            assert cell.count == is_in.sum(), cell
            assert own.person[is_in].nunique() not in range(1, LEAST), cell

    def _teams(self):
        names, size = sorted(self.rows.site.unique()), self.study.secure_sums
        count = 1 if size is True else len(names) // (size or 1)
        teams = {name: f"group {at % count + 1}" for at, name in enumerate(names)}
        return self.rows.site.map(teams) if size else self.rows.site

    def reason(self, message):
        """Returns the kind of a refusal, once the pooled rows have borne it out."""
        for pattern, kind, is_true in [
            (r"at all sites together have (.*), so", "a rare level", self._is_rare),
            (r"among the complete cases have '", "a rare level", self._is_rare_case),
            (r"with a time are in the group (.*)\. M", "a rare level", self._is_rare_group),
            (r"have one of the outcomes", "a rare outcome", self._has_rare_outcome),
            (
                r"The label 'y' has only|have no events|Every row has",
                "no second outcome",
                self._is_alike,
            ),
            (r"the only person of one outcome", "one event in a level", self._has_lone_event),
            (r"complete cases for", "too few rows", self._has_few_rows),
            (r"fewer than 30 clusters", "too few clusters", self._has_few_clusters),
            (r"^Collinearity|fewer than two categories", "collinearity", self._is_collinear),
            (r"task.reference for|task.by must", "an absent level", self._lacks_level),
            (r"^Separation", "separation", self._is_separated),
            (r"'(\w+)' must hold numbers", "collinearity", self._is_collinear),
        ]:
            if re.search(pattern, message):
                assert is_true(message), message
                return kind
        raise AssertionError(message)

    def _named(self, rows, message):
        """Yields the rows of each level that a message names."""
        for name in re.findall(r"'([^']*(?:=| other than )[^']*)'", message):
            is_in = pd.Series(True, rows.index)
            for column, sign, value in re.findall(r"(\w+)(=| other than )([^:]+)", name):
                cells = rows[column]
                is_equal = cells == (value if cells.dtype == object else float(value))
                is_in &= cells.notna() & (is_equal == (sign == "="))
            yield rows[is_in]

    def _all_named(self, rows, message, holds):
        verdicts = [holds(each) for each in self._named(rows, message)]
        return bool(verdicts) and all(verdicts)

    def _is_rare(self, message):
        if column := re.search(r"some levels of '(\w+)'", message):
            return self.rows.groupby(column[1]).person.nunique().min() < LEAST
        return self._all_named(self.rows, message, lambda own: 0 < own.person.nunique() < LEAST)

    def _is_rare_case(self, message):
        return self._all_named(self.complete, message, lambda own: 0 < own.person.nunique() < LEAST)

    def _is_rare_group(self, _):
        rows = self.rows.dropna(subset="time")
        return rows.groupby(self.task.get("by") or (lambda _: 0)).person.nunique().min() < LEAST

    def _outcomes(self, rows):
        if self.study.kind == "binomial":
            return [rows.person[rows.y == each].nunique() for each in (0, 1)]
        return [rows.person[(rows.y > 0) | (self.study.kind == "gaussian")].nunique()]

    def _has_rare_outcome(self, _):
        return min(self._outcomes(self.complete)) < LEAST

    def _is_alike(self, _):
        return min(self._outcomes(self.complete)) < LEAST or self.rows.y.nunique() == 1

    def _has_lone_event(self, message):
        return self._all_named(self.complete, message, lambda own: 1 in self._outcomes(own))

    def _has_few_rows(self, _):
        terms = self.design().shape[1] + (self.study.kind != "cox")
        return len(self.complete) < max(3 * terms, terms + self.complete.site.nunique())

    def _has_few_clusters(self, _):
        return self.complete.person.nunique() < 30

    def _lacks_level(self, message):
        levels = self.rows.ward if "reference" in message else self.rows[self.task["by"]]
        return "B" not in set(levels) if "reference" in message else levels.isna().all()

    def _contrasts(self):
        """Returns rows d, such that the likelihood never falls along b if every d · b ≥ 0."""
        rows, design = self.complete, self.design()
        design = (design - design.median()) / design.std().replace(0, 1).fillna(1)
        if self.study.kind == "cox":
            pairs = []
            for _, own in rows.groupby("site"):
                for at in own.index[own.y == 1]:
                    pairs.append(design.loc[at] - design.loc[own.index[own.time >= own.time[at]]])
            return np.vstack(pairs) if pairs else np.zeros((1, design.shape[1]))
        strata = rows.site if self.has_strata else pd.Series("", rows.index)
        y = self.is_event if self.study.kind == "binomial" else rows.y > 0
        if self.study.kind != "gaussian":
            spread = y.groupby(strata).transform(
                "nunique" if self.study.kind == "binomial" else "sum"
            )
            kept = spread > (self.study.kind == "binomial")
            design, strata, y = design[kept], strata[kept], y[kept]
        matrix = np.hstack([design, pd.get_dummies(strata, dtype=float)])
        if self.study.kind == "binomial":
            return matrix * np.where(y, 1, -1)[:, None]
        return np.vstack([-matrix, matrix[y.to_numpy()]])

    def _is_collinear(self, _):
        if any(self.rows[name].nunique() < 2 for name in self.columns):
            return True
        contrasts = self._contrasts()
        return not len(contrasts) or np.linalg.matrix_rank(contrasts, 1e-7) < contrasts.shape[1]

    def _is_separated(self, message):
        if "never happens" in message:
            return self._all_named(self.complete, message, lambda own: 0 in self._outcomes(own))
        contrasts = np.unique(self._contrasts(), axis=0)
        best = linprog(-contrasts.sum(axis=0), -contrasts, np.zeros(len(contrasts)), bounds=(-1, 1))
        return best.fun < -1e-6


def _log_rank(rows):
    """Adds up statsmodels' sums by site, since its own test fails where one lacks a group."""
    from statsmodels.duration.survfunc import _survdiff

    groups, excess, variance = np.unique(rows.group), 0, 0
    for _, own in rows.groupby("site"):
        if own.y.any() and len(own) > 1:
            found = _survdiff(*(own[n].to_numpy() for n in ("time", "y", "group")), None, groups)
            excess, variance = excess + found[0], variance + found[1]
    statistic = excess @ np.linalg.solve(variance, excess)
    return statistic, chi2.sf(statistic, len(groups) - 1)
