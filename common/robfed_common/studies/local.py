"""A study on one site's rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, cast

from robfed_common.arrays import Indices, Vector, is_usable
from robfed_common.errors import ProtocolError
from robfed_common.protocol.prime_field import FRACTION_BITS
from robfed_common.studies.likelihood import Likelihood
from robfed_common.studies.moments import power_sums
from robfed_common.studies.survival import FollowUp
from robfed_common.tasks.local import LocalTask

if TYPE_CHECKING:  # they import the settings, which name `LocalStudy`
    from robfed_common.studies.analysis import Analysis, StudyRows
    from robfed_common.studies.design import Cells
    from robfed_common.studies.regression import Regression


@dataclass(frozen=True)
class Variant:
    """One of a study's fits: a place among the regression's `variants`, and an imputation."""

    model: int = 0
    imputation: int = 0


MAIN = Variant()


class LocalStudy(LocalTask):
    """Gives the rows of each fit and table. Several requests need the same, so they are cached.

    `train` holds the complete cases, which are those that a model is scored on.
    """

    @property
    def analysis(self) -> "Analysis":
        return cast("Analysis", self.context.predictor)

    @cached_property
    def rows(self) -> "StudyRows":
        """The rows of the study's own model, imputed ones included."""
        rows = self.fit(MAIN)[1] if self.analysis.size else cast("StudyRows", self.train)
        return replace(rows, left_out=(*rows.left_out[:2], self._held_out))

    def fit(
        self, variant: Variant, model: Vector | None = None
    ) -> tuple["Regression", "StudyRows"]:
        """Returns one fit's model and rows. It checks any coefficients `model` too."""
        if not self.analysis.size:
            raise ProtocolError("a request about the model, in a study that has none")
        main = cast("Regression", self.analysis)
        if variant.model >= len(main.variants) or variant.imputation >= main.imputations:
            raise ProtocolError("a request about a fit that the study does not have")
        problem = main.variants[variant.model]
        if model is not None and not (len(model) == problem.size and is_usable(model)):
            raise ProtocolError("a request with coefficients that do not fit the model")
        return problem, self._selected(variant)

    def likelihood(self, variant: Variant, model: Vector, *, with_meat: bool) -> Likelihood:
        """Returns one fit's sums. Those at its estimate are asked for again, and so are kept."""
        key, latest = (variant, model.tobytes()), self._latest_likelihood
        if key in latest:
            return latest[key]
        problem, rows = self.fit(variant)
        found = problem.likelihood(model, rows, with_meat=with_meat)
        if with_meat:
            latest.clear()
            latest[key] = found
        return found

    @cached_property
    def _latest_likelihood(self) -> dict[tuple[Variant, bytes], Likelihood]:
        return {}

    @cached_property
    def case_counts(self) -> Callable[[int], Indices]:
        """Gives the counts of one variant's cases, which are the same in every imputation."""

        def counts(model: int) -> Indices:
            problem, rows = self.fit(Variant(model))
            return problem.case_counts(rows)

        return cache(counts)

    @cached_property
    def cohort_counts(self) -> Callable[..., Indices]:
        return cache(partial(self.analysis.cohort_counts, self.rows))

    @cached_property
    def cohort_figures(self) -> Callable[..., list[list[int]]]:
        """Gives each cell's number of rows, and any sums of x and x², in the prime field."""

        def figures(*, complete: bool) -> list[list[int]]:
            if self.rows.persons is None:  # rows are persons, and those have been counted
                rows = self.cohort_counts(complete=complete)[
                    : self.analysis.flow_cells.stop
                ].tolist()
            else:
                rows = self.analysis.cohort_rows(self.rows, complete=complete)
            sums = [[count << FRACTION_BITS, 0, 0] for count in rows]
            for cell, parts in self.cohort_numbers(complete=complete).items():
                sums[cell] = list(map(sum, zip(*map(power_sums, parts), strict=True)))
            return sums

        return cache(figures)

    @cached_property
    def cohort_numbers(self) -> Callable[..., dict[int, list[Vector]]]:
        return cache(partial(self.analysis.cohort_numbers, self.rows))

    @property
    def follow_up(self) -> FollowUp:
        if self.rows.follow_up is None:
            raise ProtocolError("a request about survival, in a study that has no time")
        return self.rows.follow_up

    def follow_up_in(self, groups: int) -> FollowUp:
        if groups > 1 + len(self.analysis.curves.groups if self.analysis.curves else ()):
            raise ProtocolError("a request about more groups than the study has")
        return self.follow_up

    @property
    def unscored(self) -> int:
        # Only a validation site's count is in no total, from which a small one could follow.
        rows, task = cast("StudyRows", self.train), cast("Regression", self.analysis).task
        count = len(rows.outcomes) - len(rows)
        return count if count >= self.min_count and self.client in task.external_sites else 0

    @property
    def _held_out(self) -> int:
        return len(cast("StudyRows", self.held_out).outcomes) if self.held_out is not None else 0

    @cached_property
    def _selected(self) -> Callable[[Variant], "StudyRows"]:
        main, train = cast("Regression", self.analysis), cast("StudyRows", self.train)
        whole = cast("StudyRows", train.whole)

        @lru_cache(1)
        def imputed(imputation: int) -> tuple["Cells", "StudyRows"]:
            cells = main.imputed(train, (self.context.seed, imputation))
            return cells, train if cells is whole.cells else main.select(whole, cells)

        @lru_cache(1)
        def selected(variant: Variant) -> "StudyRows":
            cells, rows = imputed(variant.imputation)
            problem = main.variants[variant.model]
            return problem.select(whole, cells, rows.complete) if variant.model else rows

        return selected
