"""Refuses a model whose sums would show a few persons' rows, before any sum is asked for."""

from collections.abc import Sequence
from itertools import compress, islice

from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing, quote
from robfed_common.errors import InputError
from robfed_common.studies.cases import ROWS, ROWS_PER_TERM, Level
from robfed_common.studies.census import RangeTest
from robfed_common.studies.fit_operations import CountCases
from robfed_common.studies.likelihood import MIN_CLUSTERS
from robfed_common.studies.local import Variant
from robfed_common.studies.regression import Regression
from robfed_server.studies.clearance import passing
from robfed_server.studies.diagnosis import SEPARATION_REMEDY
from robfed_server.studies.sites import Sites

_MERGE = "Merge levels with data.recode or data.derive, or leave it out of task.covariates."


def check_totals(
    sites: Sites, problem: Regression, variant: Variant, *, is_clustered: bool
) -> None:
    """Raises `InputError`, naming the term, unless all the sites' sums together may be read."""
    cases, least = problem.cases, sites.min_count
    everyone, *levels = cases.levels
    categories = [level for level in levels if level.is_category]

    def outcomes(level: Level, low: int, high: int) -> RangeTest:
        return RangeTest(tuple(cases.outcome_cells([level])), low, high)

    questions: list[Sequence[RangeTest]] = [
        [RangeTest((ROWS,), 0, ROWS_PER_TERM * cases.terms if least > 1 else 1)],
        [RangeTest((everyone.cell,), 1, MIN_CLUSTERS * is_clustered)],
        [RangeTest((everyone.cell,), 1, least), outcomes(everyone, 1, least)],
        [outcomes(everyone, 0, 1)],
        [RangeTest((level.cell,), 1, least) for level in levels],
        [RangeTest((level.cell,), 0, 1) for level in categories],
        [outcomes(level, 0, int(not problem.task.penalty)) for level in categories],
        [outcomes(level, 1, min(least, 2)) for level in levels],
        [RangeTest((cell,), 1, least) for cell in cases.gap_cells],
    ]
    tests = tuple(test for each in questions for test in each)
    verdicts = iter(sites.holds(CountCases(tests, variant)))
    few_rows, few_clusters, few_events, no_events, rare, empty, separated, lone, gaps = (
        list(islice(verdicts, len(each))) for each in questions
    )
    if any(few_rows):
        raise InputError(
            f"The sites have fewer than {ROWS_PER_TERM} complete cases for each of the model's "
            f"{cases.terms:,} terms. Choose fewer or fuller columns in task.covariates."
        )
    if any(few_clusters):
        raise InputError(
            f"data.group makes fewer than {MIN_CLUSTERS} clusters, and errors clustered on so few "
            "are far too small. Name the person there, or leave data.group out."
        )
    if any(no_events):
        raise InputError("The complete cases have no events, or all have the same outcome.")
    if any(few_events):
        raise InputError(
            f"Too rare: fewer than {least} persons among the complete cases have one of the "
            "outcomes in data.label, so the study would give their rows away."
        )
    for found, among, fault in (
        (rare, levels, f"Too rare: fewer than {least} persons among the complete cases have"),
        (empty, categories, "Collinearity: none of the complete cases has"),
        (separated, categories, "Separation: one outcome never happens with"),
        (lone, levels, "Too rare: the sums would show the only person of one outcome who has"),
    ):
        if names := [level.name for level in compress(among, found)]:
            remedy = SEPARATION_REMEDY if found is separated else _MERGE
            raise InputError(f"{fault} {listing(names, 12)}. {remedy}")
    for columns in compress(cases.gaps, gaps):
        lacked = " or ".join(map(quote, columns)) + " but not both" * (len(columns) > 1)
        raise InputError(
            f"Too rare: fewer than {least} persons in the model lack {lacked}, so two fits would "
            "differ by their rows alone. Leave those rows out with data.where."
        )


def check_levels(sites: Sites, problem: Regression, tables: TableSettings) -> list[str]:
    """Returns a warning for each site with a level that the schema lacks, as a liar's would.

    If an honest site may have one, it raises `InputError`.
    """
    fixed = set(map(column_key, tables.categories))
    columns = {
        n: at for at, n in enumerate(problem.cases.categorical, 1) if column_key(n) not in fixed
    }
    topics = [[RangeTest((cell,), 0, 1)] for cell in columns.values()]
    warnings = []
    for name, holders in zip(columns, passing(sites, CountCases, topics), strict=True):
        seen = f"Column {quote(name)} has a level at {listing(holders)} that too few sites show"
        if len(holders) > sites.max_byzantine:
            raise InputError(f"{seen}. List every level in data.categories.")
        if holders:
            warnings.append(f"{seen}, so those rows are dropped. List it in data.categories.")
    return warnings
