"""What a study asks once the schema is agreed. Every reply is a site's part of a total."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.protocol.pooled import PooledOperation, Query, Seat
from robfed_common.protocol.prime_field import from_floats
from robfed_common.studies.census import Census, chosen, is_small
from robfed_common.studies.survival import FollowUp
from robfed_common.tasks.local import LocalTask

if TYPE_CHECKING:  # the analysis imports the settings, which name `LocalStudy`
    from robfed_common.studies.analysis import Analysis, StudyRows
    from robfed_common.studies.regression import Regression


class LocalStudy(LocalTask):
    """A study on one site's rows."""

    @property
    def analysis(self) -> "Analysis":
        return cast("Analysis", self.context.predictor)

    @property
    def regression(self) -> "Regression":
        if not self.analysis.size:
            raise ProtocolError("a request about the model, in a study that has none")
        return cast("Regression", self.analysis)

    @property
    def rows(self) -> "StudyRows":
        return cast("StudyRows", self.train)

    @cached_property
    def case_counts(self) -> Indices:
        return self.regression.case_counts(self.rows)

    @cached_property
    def cohort_counts(self) -> Callable[..., Indices]:
        """Gives the analysis's counts of these rows. Several requests need the same ones."""
        return cache(partial(self.analysis.cohort_counts, self.rows))

    @property
    def follow_up(self) -> FollowUp:
        if self.rows.follow_up is None:
            raise ProtocolError("a request about survival, in a study that has no time")
        return self.rows.follow_up

    def follow_up_in(self, intervals: Sequence["Intervals"]) -> FollowUp:
        if len(intervals) > len(self.analysis.curves.groups if self.analysis.curves else ()):
            raise ProtocolError("a request about more groups than the study has")
        return self.follow_up


def _triangle(_: Any, dimensions: Dimensions) -> int:
    return dimensions.model * (dimensions.model + 1) // 2


# Holds five numbers: 1 if there are complete cases, their number, their persons, their events, and
# the log-likelihood.
TOTALS = Part("totals", lambda *_: 5)
SCORE, OWN_INTERCEPT = Part("score"), Part("own-intercept")
INFORMATION, MEAT = Part("information", _triangle), Part("meat", _triangle)


@operation
class CountCases(Census):
    """Tests the counts of complete cases that `Cases` lays out."""

    works_on = LocalStudy

    def counts(self, local: LocalStudy, site: Seat) -> Indices:
        return local.case_counts


@operation
class LikelihoodSums(PooledOperation):
    """Asks for a regression's log-likelihood, score and information at `model`.

    An empty `model` asks for the first step. Matrices travel as their upper triangles. Like a
    gradient, what is computed is a mean over the rows, and the gate weights it.
    """

    reveals = (
        "the numbers of complete cases and events, the log-likelihood, its gradient and its "
        "curvature; these hold the sum over the rows of each product of two terms"
    )
    parts = (TOTALS, SCORE, INFORMATION, MEAT, OWN_INTERCEPT)
    works_on = LocalStudy
    additive = deterministic = True

    model: Vector

    def compute(self, local: LocalStudy, state: Arrays) -> Computed:
        problem, rows = local.regression, local.rows
        found = problem.likelihood(self.model, rows)
        persons = len(rows) if rows.clusters is None else len(np.unique(rows.clusters))
        counts = bool(rows), len(rows), persons, problem.response(rows).sum()
        totals, upper = np.array([*counts, found.log_likelihood]), np.triu_indices(problem.size)
        # A total of sites' own means would weigh a site of one row like any other.
        own = found.own * (local.client in self.seating.alone)
        vectors = totals, found.score, found.information[upper], found.meat[upper], own
        return [vector / max(len(rows.outcomes), 1) for vector in vectors], state

    def exposes(self, local: LocalStudy) -> bool:
        counts = local.case_counts
        tests = local.regression.cases.exposures(local.min_count, is_total=True)
        return any(test.holds(counts) for test in tests)

    def check(self, dimensions: Dimensions) -> None:
        size = len(self.model)
        if size and (size != dimensions.model or self.model.dtype != dimensions.dtype):
            raise ProtocolError(f"a model of {size:,} {self.model.dtype} numbers")


@operation
class CountCohort(Census):
    """Tests the counts of the cohort table, over all rows or only the `complete` cases."""

    works_on = LocalStudy

    complete: bool

    def counts(self, local: LocalStudy, site: Seat) -> Indices:
        return local.cohort_counts(complete=self.complete)


@dataclass(frozen=True)
class Opening:
    """Cells whose figures are wanted, from all sites but some."""

    cells: tuple[int, ...]
    without: tuple[str, ...] = ()


@operation
class Tabulate(Query):
    """Asks for some cells of the cohort table: each one's count, and any sums of x and x²."""

    reveals = "each covariate's counts, or its mean and deviation, by outcome"
    works_on = LocalStudy

    openings: tuple[Opening, ...]
    complete: bool

    @property
    def size(self) -> int:
        return 3 * sum(len(opening.cells) for opening in self.openings)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        cells = [cell for each in self.openings for cell in each.cells]
        sent = [site.is_beside(each.without) for each in self.openings for _ in each.cells]
        figures = local.analysis.cohort_figures(local.rows, cells, complete=self.complete)
        return [figure * sent[at // 3] for at, figure in enumerate(figures)]

    def exposes(self, local: LocalStudy) -> bool:
        counts = local.cohort_counts(complete=self.complete).tolist()
        sent = (each.cells for each in self.openings if local.client not in each.without)
        return any(is_small(n, local.min_count) for cells in sent for n in chosen(counts, cells))


@dataclass(frozen=True)
class Intervals:
    """Intervals of time in one group. Each holds its start, and not its end."""

    group: int
    starts: tuple[float, ...]
    ends: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.starts) != len(self.ends):
            raise ProtocolError("intervals with more starts than ends, or fewer")


@operation
class SumEventTimes(Query):
    """Asks for the sums of 1, t and t² over the events in each interval."""

    reveals = "the times of events in each group, but not at which site they happened"
    works_on = LocalStudy

    intervals: tuple[Intervals, ...]

    @property
    def size(self) -> int:
        return 3 * sum(len(each.starts) for each in self.intervals)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        sums = local.follow_up_in(self.intervals).event_sums
        return [n for each in self.intervals for n in sums(each.group, each.starts, each.ends)]


@operation
class CountExits(Query):
    """Asks for the numbers of censored rows and of events in each interval."""

    reveals = "how many were censored, and how many had the event, between those times"
    works_on = LocalStudy

    intervals: tuple[Intervals, ...]

    @property
    def size(self) -> int:
        return 2 * sum(len(each.starts) for each in self.intervals)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        exits = local.follow_up_in(self.intervals).exits
        return [n for each in self.intervals for n in exits(each.group, each.starts, each.ends)]


@operation
class LogRank(Query):
    """Asks for each group's observed less expected events, and then for their covariance."""

    reveals = "the sums of the log-rank test"
    works_on = LocalStudy

    groups: int

    @property
    def size(self) -> int:
        return self.groups * (1 + self.groups)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        if self.groups != len(local.analysis.curves.groups if local.analysis.curves else ()):
            raise ProtocolError("a request for a test of other groups")
        excess, variance = local.follow_up.log_rank(self.groups)
        return from_floats(np.append(excess, variance))
