"""A study's pooled rows, and statsmodels' fit to them."""

from dataclasses import replace
from functools import cached_property
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, t

sm = pytest.importorskip("statsmodels.api")

LEAST = 3
FAMILIES = {"binomial": "Binomial", "gaussian": "Gaussian", "poisson": "Poisson"}


def close(found, expected, scale=0.0, what=""):
    found, expected = np.array(found, float), np.array(expected, float)
    is_close = np.abs(found - expected) <= 1e-6 * np.maximum(np.abs(expected), scale) + 1e-300
    assert (is_close | (np.isnan(found) & np.isnan(expected))).all(), (what, found, expected)


class PooledRows:
    """`knots` are those that the study reported, where it chose them."""

    def __init__(self, study, knots=None):
        self.study, self.task, rows = study, study.task, study.rows.copy()
        self.columns = [name for name in self.task["covariates"] if ":" not in name]
        if self.task.get("by") == "flag" and rows.flag.dtype != object:
            rows["flag"] = rows.flag.map(lambda value: f"{value:g}", "ignore").astype(object)
        if "time" in rows:
            rows["time"] = rows.time.map(lambda time: float(f"{time:.10g}") * (time >= 1e-12))
        rows["person"] = rows.get("person", rows.index)
        self.rows = rows = rows.query(study.data["where"]) if "where" in study.data else rows
        self.complete = rows.dropna(subset=[*self.columns, *["time"] * (study.kind == "cox")])
        self.has_strata = study.kind == "cox" or self.task.get("site_effects")
        self.knots = knots or {name: self._knots(name) for name in self.task.get("splines", ())}

    @property
    def is_event(self):
        return self.complete.y == self.task.get("event", 1)

    def _knots(self, name):
        shares = {3: [10, 50, 90], 4: [5, 35, 65, 95], 5: [5, 27.5, 50, 72.5, 95]}
        given, values = self.task["splines"][name], self.rows[name].dropna().sort_values()
        if not isinstance(given, int) or not len(values):
            return given
        return [values.iloc[int((len(values) - 1) * each // 100)] for each in shares[given]]

    def variant(self, covariates=None, site=None, **task):
        """Returns the same complete cases under other settings, or those of one site."""
        task = self.task | {"covariates": covariates or self.task["covariates"]} | task
        other = type(self)(replace(self.study, task=task), self.knots)
        other.complete = other.complete[other.complete.index.isin(self.complete.index)]
        other.complete = other.complete.query("site == @site") if site else other.complete
        return other

    def subgroup(self, name):
        extra = [name] * (name not in self.columns) + [
            f"{self.task['exposure_of_interest']}:{name}"
        ]
        return self.variant([*self.task["covariates"], *extra])

    def design(self, rows=None):
        rows, terms = self.complete if rows is None else rows, {}
        for covariate in self.task["covariates"]:
            for factors in product(*(self._factors(rows, n) for n in covariate.split(":"))):
                names, values = zip(*factors, strict=True)
                terms[":".join(names)] = np.prod(values, axis=0)
        return pd.DataFrame(terms, rows.index, dtype=float)

    def levels(self, name):
        """Returns a column's levels, with its reference first."""
        levels = sorted(self.rows[name].dropna().unique())
        return sorted(levels, key=lambda each: each != self.task.get("reference", {}).get(name))

    def _factors(self, rows, name):
        if self.rows[name].dtype == object:
            return [(f"{name}={each}", rows[name] == each) for each in self.levels(name)[1:]]
        knots, factors = self.knots.get(name, ()), [(name, rows[name])]
        cubes = [(rows[name] - knot).clip(0) ** 3 for knot in knots]
        for at, knot in enumerate(knots[:-2]):
            ends = cubes[-1] * (knots[-2] - knot) - cubes[-2] * (knots[-1] - knot)
            term = (cubes[at] + ends / (knots[-1] - knots[-2])) / (knots[-1] - knots[0]) ** 2
            factors.append((name + "'" * (at + 1), term))
        return factors

    @cached_property
    def model(self):
        """The model on centred terms. Any intercepts come last, named by their sites."""
        design, rows, kind = self.design(), self.complete, self.study.kind
        design = design - design.median()
        if kind == "cox":
            return sm.PHReg(rows.time, design, rows.y, strata=rows.site, ties="efron")
        y = self.is_event * 1 if kind == "binomial" else rows.y
        strata = rows.site if self.has_strata else pd.Series("", rows.index)
        if kind != "gaussian":  # a site whose outcomes are all alike has no finite intercept
            spread = y.groupby(strata).transform("nunique" if kind == "binomial" else "max")
            kept = spread > (kind == "binomial")
            y, rows, design, strata = y[kept], rows[kept], design[kept], strata[kept]
        offsets = {key: rows.years for key in ("offset", "exposure") if key in self.task}
        design = pd.concat([design, pd.get_dummies(strata, dtype=float)], axis=1)
        return sm.GLM(y, design, getattr(sm.families, FAMILIES[kind])(), **offsets)

    def fit(self, start):
        """Returns the estimates, their covariances and their distribution.

        Newton's method begins at `start`, a series by term. That changes no optimum.
        """
        model, names = self.model, self.model.exog_names
        start, tails, sandwich = start.astype(float).reindex(names).fillna(0).to_numpy(), norm, None
        if self.study.kind == "cox":
            params = self._climb(start)
            covariance = np.linalg.inv(-model.hessian(params))
        elif self.task.get("penalty"):
            params = self._climb(np.append(start[:-1], 0))
            covariance = np.linalg.inv(-model.hessian(params, scale=1))
        else:
            plain = model.fit(tol=1e-11, tol_criterion="params", maxiter=300)
            params, covariance = plain.params.to_numpy(), np.array(plain.cov_params())
            # Its own sandwich is 0 / 0 where a fitted chance rounds to 1, so this is from parts.
            scores = model.data.orig_exog.mul(plain.resid_response, axis=0)
            influence = scores.groupby(self.complete.person).sum() @ plain.normalized_cov_params
            sandwich = np.array(influence.T @ influence)
            tails = t(plain.df_resid) if self.study.kind == "gaussian" else norm
            if self.task.get("errors") == "sandwich" or "group" in self.study.data:
                covariance, tails = sandwich, norm
        return SimpleNamespace(
            names=names, params=params, covariance=covariance, sandwich=sandwich, tails=tails
        )

    def _climb(self, params):
        """Maximises statsmodels' likelihood. Firth's penalty is differentiated numerically."""
        model, weight = self.model, 0.5 * bool(self.task.get("penalty"))

        def penalty(at):
            return weight and weight * np.linalg.slogdet(-model.hessian(at))[1]

        def height(at):
            return model.loglike(at) + penalty(at)

        for _ in range(200):
            values, vectors = np.linalg.eigh(-model.hessian(params))
            axes = (vectors / np.sqrt(values)).T
            slopes = [(penalty(params + h) - penalty(params - h)) / 2e-4 for h in 1e-4 * axes]
            gradient = axes @ model.score(params) + slopes
            step, floor = (
                gradient @ axes / (1 + weight),
                height(params) - 1e-9 * abs(height(params)),
            )
            trials = (params + step / 2**at for at in range(50))
            params = next(each for each in trials if height(each) >= floor)
            if np.abs(gradient).max() < 2e-8:
                break
        return params
