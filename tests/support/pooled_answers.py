"""Holds a study to statsmodels and lifelines on its pooled rows, and a refusal to its reason."""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import chi2

import robfed
from support.pooled_models import compare_model, lifelines
from support.pooled_rows import LEAST, PooledRows, close
from support.true_refusals import Refused


def verdict(study, folder):
    """Returns "equal", or the kind of a refusal that is true. Anything else fails an assertion."""
    with warnings.catch_warnings():
        try:
            result = study.run(folder)
        except robfed.InputError as error:
            warnings.simplefilter("ignore")
            return Refused(study).reason(str(error))
        warnings.simplefilter("ignore")
        Pooled(study).compare(result.summary["study"], result.summary.get("validation", []))
    return "equal"


class Pooled(PooledRows):
    """`unlabelled` more rows were in the sites' files, with no outcome."""

    def __init__(self, study, knots=None, unlabelled=0):
        super().__init__(study, knots)
        self.unlabelled = unlabelled

    def compare(self, found, scores=()):
        tables = {name: pd.DataFrame(table) for name, table in found["tables"].items()}
        tables["validation"] = pd.DataFrame(scores)
        self._compare_flow(tables["flow"].set_index("step").rows)
        if self.study.kind != "describe":
            assert found["rows"] == len(self.complete)
            assert found["dropped"] in (None, len(self.rows) - len(self.complete) + self.unlabelled)
            assert found["dropped"] not in range(1, LEAST)
            for name, knots in self.knots.items():
                assert np.abs(np.subtract(found["knots"][name], knots)).max() < 0.02
            self.knots = found.get("knots", {})
            compare_model(self, tables, found)
        if "time" in self.task:
            self._compare_curves(tables["survival"], tables["log_rank"].set_index("group"))
        if "complete_cases" not in tables:
            self._compare_cohort(tables["cohort"], self.rows)
        else:
            dropped, names = self.rows.drop(self.complete.index), tables["cohort"].variable.unique()
            splits = "y", self.task.get("exposure_of_interest", "y")
            parts = [own for by in splits for _, own in dropped.groupby(by, dropna=False)]
            holders = (own.person[own[n].notna()] for own in (dropped, *parts) for n in names)
            assert any(0 < each.nunique() < LEAST for each in holders)
            self._compare_cohort(tables["complete_cases"], self.complete)

    def _compare_flow(self, ours):
        read, analysed = (
            self.study.rows,
            self.rows if self.study.kind == "describe" else self.complete,
        )
        left_out = {"not selected": len(read) - len(self.rows), "no outcome": self.unlabelled}
        left_out["incomplete"] = len(self.rows) - len(analysed)
        for step, rows in (
            left_out | {"read": len(read) + self.unlabelled, "analysed": len(analysed)}
        ).items():
            assert ours[step] == rows or pd.isna(ours[step]), step
            assert ours[step] not in range(1, LEAST)
        if "group" not in self.study.data:
            assert all(pd.isna(ours[step]) == (0 < n < LEAST) for step, n in left_out.items())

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

    def _group(self, rows, by, group):
        if by == "exposure":
            arms = rows[self.task["exposure_of_interest"]]
            names = arms if arms.dtype == object else arms.map("{:g}".format, "ignore")
            return rows[names.astype(object).fillna("(missing)") == group]
        if by == "outcome":
            return rows[rows.y == int(group)]
        return rows[self._teams()[rows.index] == group] if by == "site" else rows

    def _compare_cohort(self, table, rows):
        if "time" in rows:  # the table describes the times as they were read, before any are tied
            rows = rows.assign(time=self.study.rows.time[rows.index])
        firsts = table.groupby("by").group.first()
        for cell in table.itertuples():
            own = self._group(rows, cell.by, cell.group)
            values = own[cell.variable]
            if cell.level == "(other levels)":
                named = table.level[table.variable == cell.variable]
                is_in = values.notna() & ~values.isin(named)
            elif cell.level:
                is_in = values.astype(str) == cell.level
            else:
                is_in = values.isna() == cell.missing
            if not (cell.level or cell.missing or pd.isna(cell.mean)):
                deviation = (values - values.min()).std()  # pandas loses digits far from 0
                spread = np.nan_to_num(deviation)
                close([cell.mean, cell.deviation], [values.mean(), deviation], spread, cell)
                if cell.by != "site" and own.person[is_in].nunique() >= 4 * LEAST:
                    quartiles = values.quantile([0.25, 0.5, 0.75])
                    close([cell.q1, cell.median, cell.q3], quartiles, 1e-6 * spread, cell)
                    close([cell.median - values.mean()], [values.median() - values.mean()], spread)
                else:
                    assert pd.isna([cell.q1, cell.median, cell.q3]).all()
                is_flag = values.dropna().isin([0, 1]).all()
                assert pd.isna(cell.ones) or (is_flag and cell.ones == values.sum())
            if pd.notna(cell.standardised_difference) and cell.level != "(other levels)":
                first = self._group(rows, cell.by, firsts[cell.by])[cell.variable]
                close(cell.standardised_difference, _difference(values, first, cell.level), 1, cell)
            if pd.isna(cell.count):
                is_level = cell.by in ("all", "outcome") and cell.level
                assert cell.withheld
                assert not is_level or own.person[is_in].nunique() < 100
                continue
            if cell.withheld:
                assert 100 <= cell.count <= is_in.sum(), cell
                continue
            assert cell.count == is_in.sum(), cell
            assert own.person[is_in].nunique() not in range(1, LEAST), cell

    def _teams(self):
        names, size = sorted(self.study.rows.site.unique()), self.study.secure_sums
        count = 1 if size is True else len(names) // (size or 1)
        teams = {name: f"group {at % count + 1}" for at, name in enumerate(names)}
        return self.rows.site.map(teams) if size else self.rows.site


def _difference(values, first, level):
    pair = [each.dropna() for each in (values, first)]
    pair = [each.astype(str) == level for each in pair] if level else pair
    variances = [each.var(ddof=int(not each.isin([0, 1]).all())) for each in pair]
    return (pair[0].mean() - pair[1].mean()) / np.sqrt(np.mean(variances))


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
