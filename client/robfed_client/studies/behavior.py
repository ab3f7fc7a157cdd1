"""An honest site in a statistical study. Its policy holds for the complete cases of the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from robfed_client.behavior import HonestBehavior
from robfed_client.privacy.policy import RefusedError
from robfed_common.arrays import Arrays, Indices
from robfed_common.data.profile import Profile
from robfed_common.protocol.messages import Call, Reply
from robfed_common.studies.analysis import Glm, Regression, StudyRows
from robfed_common.studies.suppression import is_small
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext


class StudyBehavior(HonestBehavior):
    """An honest client in a study, which refuses a model that would expose a few of its rows."""

    _layout: Sequence[object] | None = None

    def describe(self) -> Profile:
        """Returns the profile, with a column reported as complete if only a few cells are missing.

        The cohort table hides such small counts, so the profile must not give them.
        """
        profile = super().describe()
        columns = (
            replace(column, present=profile.rows)
            if column.present and is_small(profile.rows - column.present, self._min_count)
            else column
            for column in profile.columns
        )
        return replace(profile, columns=tuple(columns))

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        state, problem = super().prepare(task, context), context.predictor
        self._refusal = self._check(problem) if isinstance(problem, Regression) else None
        # Other columns or categories would hide other cells, and leave other complete cases.
        layout = [(each.name, getattr(each, "categories", None)) for each in context.schema.columns]
        self._layout = self._layout or layout
        if self._min_count > 1 and layout != self._layout:
            reason = "it has been asked about other columns or categories since it started"
            self._refusal = RefusedError("min_count", reason)
        return state

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        if self._refusal is not None:
            raise self._refusal
        return super().answer(call, state)

    def _check(self, problem: Regression) -> RefusedError | None:
        policy, rows, terms = self._policy, self._local.train, problem.design.terms
        if not len(rows):
            return None  # it sends only zeros
        if len(rows) < policy.min_rows:
            return RefusedError("min_rows", "it has fewer complete cases than its policy asks for")
        if len(rows) < policy.min_rows_per_term * len(terms):
            return RefusedError("min_rows_per_term", "the model has too many terms for its rows")
        if policy.min_count > 1 and is_small(self._cells(problem), policy.min_count).any():
            return RefusedError("min_count", "too few of its complete cases have some term")
        return None

    def _cells(self, problem: Regression) -> Indices:
        """Returns the counts of complete cases that follow from the sums.

        The sum over a term that few rows have, or few lack, is little more than those rows.
        """
        rows = cast(StudyRows, self._local.train)
        # A logistic model's gradient holds each term's sum over the events.
        is_binomial = isinstance(problem, Glm) and problem.event is not None
        outcomes = rows.labels if is_binomial else np.zeros(len(rows), int)
        counts = [np.bincount(outcomes)]
        for column in rows.features.T:
            low, high = column == column.min(), column == column.max()
            counts.append(np.count_nonzero([~low, ~high], axis=1))
            if (low | high).all():
                counts.append(np.bincount(2 * high + outcomes))
        # A reference level has no term, but its count follows from those of the other levels.
        for columns in problem.design.factors:
            codes = [rows.cells[each.name][rows.complete] for each in columns]
            levels = np.ravel_multi_index(codes, [each.width for each in columns])
            counts.append(np.bincount(2 * levels + outcomes))
        return np.concatenate(counts)
