"""What a study asks for its cohort table and its curves. Every reply is part of a total."""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Indices, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import operation
from robfed_common.protocol.pooled import Query, Seat
from robfed_common.protocol.prime_field import from_floats
from robfed_common.studies.census import Census, chosen, is_small
from robfed_common.studies.local import LocalStudy
from robfed_common.studies.quantiles import Comparison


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
        figures = chosen(local.cohort_figures(complete=self.complete), cells)
        return [n * is_sent for sums, is_sent in zip(figures, sent, strict=True) for n in sums]

    def exposes(self, local: LocalStudy) -> bool:
        counts = local.cohort_counts(complete=self.complete).tolist()
        sent = (each.cells for each in self.openings if local.client not in each.without)
        return any(is_small(n, local.min_count) for cells in sent for n in chosen(counts, cells))


@operation
class CompareQuartiles(Comparison):
    """Compares values with quartiles of the cohort table. Each source is a cell of the table."""

    works_on = LocalStudy

    complete: bool

    def ordered(self, local: LocalStudy, source: int) -> list[Vector]:
        if source not in (numbers := local.cohort_numbers(complete=self.complete)):
            raise ProtocolError("a request for the quartiles of a cell that has no numbers")
        return numbers[source]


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
        sums = local.follow_up_in(len(self.intervals)).event_sums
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
        exits = local.follow_up_in(len(self.intervals)).exits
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
