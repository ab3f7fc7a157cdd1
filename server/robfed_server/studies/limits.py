"""Refuses a model whose sums would show a few persons' rows, before any sum is asked for."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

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
from robfed_server.studies.diagnosis import separation_remedy
from robfed_server.studies.sites import Sites


class _Rule(NamedTuple):
    """Tests of which none may hold, each with the name of what it is about.

    Where some do, `message` is raised, with their names in place of `{}`.
    """

    message: str
    tests: Sequence[tuple[str, RangeTest]]


def check_totals(
    sites: Sites, problem: Regression, variant: Variant, *, is_clustered: bool
) -> None:
    """Raises `InputError`, naming the term, unless all the sites' sums together may be read."""
    rules = list(_rules(problem, sites.min_count, is_clustered=is_clustered))
    tests = tuple(test for rule in rules for _, test in rule.tests)
    verdicts = iter(sites.holds(CountCases(tests, variant)))
    for rule in rules:
        if names := [name for name, _ in rule.tests if next(verdicts)]:
            raise InputError(rule.message.format(listing(list(dict.fromkeys(names)), 12)))


def _rules(problem: Regression, least: int, *, is_clustered: bool) -> Iterator[_Rule]:
    cases = problem.cases
    merge = f"Merge levels with data.recode or data.derive, or leave it out of {problem.setting}."
    everyone, *levels = cases.levels
    categories = [level for level in levels if level.is_category]

    def sizes(among: Sequence[Level], low: int, high: int) -> list[tuple[str, RangeTest]]:
        return [(level.name, RangeTest((level.cell,), low, high)) for level in among]

    def outcomes(among: Sequence[Level], low: int, high: int) -> list[tuple[str, RangeTest]]:
        return [
            (each.name, RangeTest(tuple(cases.outcome_cells([each])), low, high)) for each in among
        ]

    yield _Rule(
        f"The sites have fewer than {ROWS_PER_TERM} complete cases for each of the model's "
        f"{cases.terms:,} terms. Choose fewer or fuller columns in {problem.setting}.",
        [("", RangeTest((ROWS,), 0, ROWS_PER_TERM * cases.terms if least > 1 else 1))],
    )
    yield _Rule(
        f"data.group makes fewer than {MIN_CLUSTERS} clusters, and errors clustered on so few "
        "are far too small. Name the person there, or leave data.group out.",
        sizes([everyone], 1, MIN_CLUSTERS * is_clustered),
    )
    yield _Rule(
        "The complete cases have no events, or all have the same outcome.",
        outcomes([everyone], 0, 1),
    )
    yield _Rule(
        f"Too rare: fewer than {least} persons among the complete cases have one of the "
        "outcomes in data.label, so the study would give their rows away.",
        sizes([everyone], 1, least) + outcomes([everyone], 1, least),
    )
    yield _Rule(
        f"Too rare: fewer than {least} persons among the complete cases have {{}}. {merge}",
        sizes(levels, 1, least),
    )
    yield _Rule(
        f"Collinearity: none of the complete cases has {{}}. {merge}", sizes(categories, 0, 1)
    )
    yield _Rule(
        f"Separation: one outcome never happens with {{}}. {separation_remedy(problem)}",
        outcomes([] if problem.task.penalty else categories, 0, 1),
    )
    yield _Rule(
        f"Too rare: the sums would show the only person of one outcome who has {{}}. {merge}",
        outcomes(levels, 1, min(least, 2)),
    )
    fewest = cases.fewest_apart(least)
    yield _Rule(
        f"Too rare: {{}} would be imputed for fewer than {fewest} persons, whose rows two "
        "imputations would show. Leave out the rows that lack it, with data.where.",
        [
            (name, RangeTest((cell,), 1, fewest))
            for name, cell in zip(cases.imputed, cases.imputed_cells, strict=True)
        ],
    )
    gaps = zip(cases.gaps, cases.gap_tests(least, is_total=True), strict=True)
    yield _Rule(
        "Too rare: the persons who lack {} are few, or have a rare level or outcome, and two fits "
        "would differ by their rows alone. Leave them out with data.where, or give them a level "
        "with data.derive.",
        [(name, test) for names, tests in gaps for name, test in product(names, tests)],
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
