"""Holds a study's refusal to its reason, on the pooled rows."""

import re

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from support.pooled_rows import LEAST, PooledRows


class Refused(PooledRows):
    def reason(self, message):
        """Returns the kind of a refusal, once the pooled rows have borne it out."""
        if part := re.match(r"For '(\w+)' in task.subgroups: (.*)", message):
            return f"in a subgroup, {self.subgroup(part[1]).reason(part[2])}"
        for pattern, kind, is_true in [
            (r"^data.where selects no row", "an empty selection", self._selects_nothing),
            (r"the persons who lack", "a subgroup that few lack", self._has_few_gaps),
            (r"to place \d knots", "too few values for knots", self._lacks_knots),
            (r"task.horizon", "a horizon too early or too late", self._is_unreached),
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
        for name in re.findall(r"'([^']*(?:=| other than | above | below )[^']*)'", message):
            is_in = pd.Series(True, rows.index)
            for column, sign, value in re.findall(r"(\w+)(=| other than )([^:]+)", name):
                cells = rows[column]
                is_equal = cells == (value if cells.dtype == object else float(value))
                is_in &= cells.notna() & (is_equal == (sign == "="))
            for side, end in re.findall(r"(above|below) ([^ :]+)", name):
                is_in &= rows.age > float(end) if side == "above" else rows.age < float(end)
            yield rows[is_in]

    def _all_named(self, rows, message, holds):
        verdicts = [holds(each) for each in self._named(rows, message)]
        return bool(verdicts) and all(verdicts)

    def _selects_nothing(self, _):
        return "where" in self.study.data and self.rows.y.isna().all()

    def _has_few_gaps(self, _):
        rows = self.complete[self.complete.ward.isna()]
        parts = [rows, *(own for _, own in rows.groupby("flag"))]
        for knot in self.knots.get("age", ()):
            parts += [rows[rows.age < knot], rows[rows.age > knot]]
        is_rare = (0 < own.person.nunique() < LEAST or 1 in self._outcomes(own) for own in parts)
        is_few = rows.person.nunique() <= self.design().shape[1]
        return len(rows) and (is_few or any(is_rare) or {1, 2} & {*self._outcomes(rows)})

    def _lacks_knots(self, _):
        count = self.task["splines"]["age"]
        return (
            self.rows.person[self.rows.age.notna()].nunique() < (30 if count == 3 else 60)
            or len({*self.knots["age"]}) < count
        )

    def _is_unreached(self, message):
        rows, horizon = self.rows.dropna(subset=self.task.get("by", "time")), self.task["horizon"]
        if "had the event" in message:
            return not self.complete.y[self.complete.time <= horizon].any()
        return "followed" in message and not (rows.time >= horizon).any()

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
        if any(
            self.rows[name].nunique() < 2
            for name in [*self.columns, *self.task.get("subgroups", ())]
        ):
            return True
        contrasts = self._contrasts()
        return not len(contrasts) or np.linalg.matrix_rank(contrasts, 1e-7) < contrasts.shape[1]

    def _is_separated(self, message):
        if "never happens" in message:
            return self._all_named(self.complete, message, lambda own: 0 in self._outcomes(own))
        contrasts = np.unique(self._contrasts(), axis=0)
        best = linprog(-contrasts.sum(axis=0), -contrasts, np.zeros(len(contrasts)), bounds=(-1, 1))
        return best.fun < -1e-6
