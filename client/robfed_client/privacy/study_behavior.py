"""An honest site in a statistical study. Its policy holds for the complete cases of the model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robfed_client.behavior import HonestBehavior
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_common.arrays import Arrays
from robfed_common.context import RunContext
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.messages import Call, Reply
from robfed_common.studies.problems import Regression
from robfed_common.studies.suppression import is_small


class StudyBehavior(HonestBehavior):
    def __init__(
        self, name: str, shard: Shard, folder: Path, min_count: int, policy: Policy
    ) -> None:
        super().__init__(name, shard, folder, min_count)
        self._policy = policy

    def describe(self) -> Profile:
        """The cohort table hides a few missing cells, so the profile must not count them."""
        profile = super().describe()
        columns = (
            replace(column, present=profile.rows)
            if column.present and is_small(profile.rows - column.present, self._min_count)
            else column
            for column in profile.columns
        )
        return replace(profile, columns=tuple(columns))

    def prepare(self, context: RunContext) -> Arrays:
        state, problem = super().prepare(context), context.problem
        self._refusal = self._check(problem) if isinstance(problem, Regression) else None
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
        # The sum over a term that few rows have, or few lack, is little more than those rows.
        counts = [np.count_nonzero(column == column.min()) for column in rows.features.T]
        counts = [len(rows) - count for count in counts] + [
            count for count, term in zip(counts, terms, strict=True) if term.is_indicator
        ]
        if is_small(np.array([len(rows), *counts]), policy.min_count).any():
            return RefusedError("min_count", "too few of its complete cases have some term")
        return None
