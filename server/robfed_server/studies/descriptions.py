"""What every study reports of its rows: their flow, the cohort table, and any survival curves."""

from collections import Counter
from collections.abc import Iterator, Sequence

from robfed_common.studies.analysis import Analysis
from robfed_server.plan import Plan
from robfed_server.studies.cohort import CohortTable, cohort_table
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import CohortCell, FlowStep, StudySummary

# The steps of the flow of rows. All but the first and the last leave rows out.
READ, NOT_SELECTED, NO_OUTCOME = "read", "not selected", "no outcome"
HELD_OUT, INCOMPLETE, ANALYSED = "held out", "incomplete", "analysed"


def add_cohort(results: StudySummary, sites: Sites, problem: Analysis, plan: Plan) -> None:
    """Adds the cohort table, and the numbers of rows that were left out."""
    cohort = cohort_table(sites, problem, str(plan.data.label), is_grouped=bool(plan.data.group))
    tables = results.tables
    tables.cohort, tables.flow = cohort.cells, list(_flow(cohort, results.rows))
    if cohort.is_complete:
        tables.complete_cases = cohort.cells
        tables.cohort = [cell.blank() for cell in cohort.cells]
        results.warnings.append(
            "cohort.csv is blank: beside the model's sums, it would give away a few of the rows "
            "that the model drops. complete_cases.csv describes the others."
        )
    if results.rows is None:
        return
    results.dropped = cohort.dropped.get("")
    for row in tables.sites:
        row.dropped = cohort.dropped.get(row.site)
        if row.rows is None and cohort.is_complete:
            row.rows = site_sizes(cohort.cells).get(row.site)
    if results.dropped != 0:
        number = "some" if results.dropped is None else f"{results.dropped:,}"
        results.warnings.append(
            f"The model drops {number} rows that lack the outcome or a covariate."
        )


def site_sizes(cells: Sequence[CohortCell]) -> dict[str, int]:
    """Returns the number of rows of each site whose column of a cohort table gives it."""
    sizes: Counter[str] = Counter()
    for cell in cells:
        if cell.by == "site" and cell.variable == cells[0].variable and cell.count:
            sizes[cell.group] += cell.count
    return dict(sizes)


def _flow(cohort: CohortTable, analysed: int | None) -> Iterator[FlowStep]:
    """Yields the steps. The number that were read is withheld if any other is."""
    if analysed is None:
        label = cohort.cells[0].variable
        classes = (c for c in cohort.cells if (c.by, c.variable) == ("all", label))
        analysed = _total([None if cell.withheld else cell.count for cell in classes])
    incomplete, unlabelled, filtered, held_out = cohort.flow
    steps = {NOT_SELECTED: filtered, NO_OUTCOME: unlabelled, HELD_OUT: held_out}
    steps |= {INCOMPLETE: incomplete, ANALYSED: analysed}
    yield FlowStep(step=READ, rows=_total(list(steps.values())))
    yield from (FlowStep(step=step, rows=rows) for step, rows in steps.items())


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(count or 0 for count in counts)
