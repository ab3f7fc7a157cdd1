"""An honest site in a statistical study. It never alters its rows: it answers, or it refuses."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import cast

from robfed_client.behavior import HonestBehavior
from robfed_client.privacy.disclosure import is_personal
from robfed_client.privacy.policy import RefusedError
from robfed_client.studies.profile import coarse_profile
from robfed_common.arrays import Arrays
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import listing
from robfed_common.studies.local import LocalStudy, Variant
from robfed_common.studies.regression import Regression
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext


class StudyBehavior(HonestBehavior):
    """An honest client in a study.

    Its kit's least count holds for totals. Its policy's limits hold for its own complete cases too.
    """

    _layout: Sequence[object] | None = None

    @staticmethod
    def withhold(shard: Shard, min_count: int) -> tuple[Shard, list[str]]:
        """Returns the rows as they are, or refuses them if a column names people."""
        table = shard.train.features if isinstance(shard.train.features, dict) else {}
        if names := [
            name for name in (*table, shard.train.label_column or "") if is_personal(name)
        ]:
            raise RefusedError(
                "min_count",
                f"its column {listing(names, 3)} could identify people. List it in data.ignore",
            )
        return shard, []

    @property
    def rows(self) -> int:
        return len(self._shard.train)

    def holdings(self) -> Iterator[object]:
        yield self._shard
        if self._layout is not None:
            yield self._local

    def describe(self) -> Profile:
        return self.profile

    @cached_property
    def profile(self) -> Profile:
        return coarse_profile(self._shard, self._min_count)

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        state, problem = super().prepare(task, context), context.predictor
        # Other columns or categories would hide other cells, and leave other complete cases.
        layout = [
            (each.name, each.categories if each.kind == "category" else each.knots)
            for each in context.schema.columns
        ]
        layout.append(("", context.schema.imputed))
        self._layout = self._layout or layout
        if self._min_count > 1 and layout != self._layout:
            reason = "it has been asked about other columns or categories since it started"
            raise RefusedError("min_count", reason)
        if isinstance(problem, Regression) and len(self._local.train):
            is_fitted = self._name not in task.external_sites
            for model in range(len(problem.variants) if is_fitted else 1):
                self._check(model)
        return state

    def _check(self, model: int) -> None:
        policy, local = self._policy, cast(LocalStudy, self._local)
        (problem, rows), counts = local.fit(Variant(model)), local.case_counts(model)
        if 0 < len(rows) < policy.min_rows:
            raise RefusedError("min_rows", "it has fewer complete cases than its policy asks for")
        if 0 < len(rows) < policy.min_rows_per_term * problem.size:
            raise RefusedError("min_rows_per_term", "the model has too many terms for its rows")
        own = problem.cases.exposures(policy.min_count, is_total=False)
        tests = [own.levels, own.outcomes, own.imputed]
        tests += chain(*problem.cases.gap_tests(policy.min_count, is_total=False))
        tests += [own.crossed] if problem.cases.is_logistic else []
        if any(test.holds(counts) for test in tests):
            raise RefusedError("min_count", "too few of its complete cases have some term")
