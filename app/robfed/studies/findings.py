"""What a report's verdict says of a study."""

from collections.abc import Iterator

from robfed.report.findings import MAX_NAMED, Remark, ending
from robfed.report.record import Run
from robfed.report.wording import counted
from robfed.studies.forest import Forest
from robfed.studies.methods import cases
from robfed_server.studies.robust import ALPHA
from robfed_server.studies.summary import StudySummary


def study_findings(run: Run) -> Iterator[Remark]:
    """Yields what was fitted, how far it rests on single sites, and whom it trusts."""
    if run.summary.status != "finished":
        yield from ending(run)
    if (study := run.summary.study) is None:
        return
    if study.rows is not None:
        events = "" if study.events is None else f", with {counted(study.events, 'event')}"
        yield Remark("good", f"The model was fitted to {cases(study)}{events}.")
        yield from _sensitivity(run, study)
        tests = study.tables.proportional_hazards
        if tests and (p := tests[-1].p_value) is not None and p < ALPHA:
            detail = "A hazard ratio is then an average over time. See the tests below."
            yield Remark("warning", "The hazards may not be proportional.", detail)
    if study.max_byzantine:
        headline = f"The intervals withstand {counted(study.max_byzantine, f'lying {run.unit}')}."
        yield Remark("good", headline, "They assume that the honest sites are alike; see Methods.")
    if run.max_byzantine:
        detail = "No defence covers the cohort table, the survival curves or the numbers of rows."
        yield Remark("note", "Counts and curves are the sites' own word.", detail)
    else:
        detail = "One that lied could have steered the results."
        detail += " See defense.max_byzantine." * (study.rows is not None)
        yield Remark("note", "The study took every site at its word.", detail)


def _sensitivity(run: Run, study: StudySummary) -> Iterator[Remark]:
    fragile = [
        f"{row.term} without {site}"
        for row, _, without, _ in Forest.of(run, study).lines
        for site, value in without
        if row.lower is not None and row.upper is not None and not row.lower <= value <= row.upper
    ]
    if fragile:
        detail = f"These fall outside their intervals: {'; '.join(fragile[:MAX_NAMED])}"
        detail += "; …" if fragile[MAX_NAMED:] else "."
        yield Remark("warning", f"Some estimates depend on a single {run.unit}.", detail)
