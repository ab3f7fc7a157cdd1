"""A site's `report.json`, and how the coordinator makes it from a finished run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from robfed.presentations import presentation_of
from robfed.report.record import Run
from robfed.studies.methods import methods
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.spelling import quote
from robfed_common.protocol.messages import MAX_OFFER_MIB
from robfed_server.run.folder import read_summary
from robfed_server.run.summary import Summary
from robfed_server.run.tables import Entry
from robfed_server.studies.summary import StudySummary, StudyTables

MAX_BYTES = MAX_OFFER_MIB * 2**20 - 1024  # every site takes a message of this size

# Beside `task`, the settings by which a study is shown. Sites know them all from their plan.
_SHOWN = "title", "data.label", "data.test_fraction", "data.where"


class SiteReport(Entry):
    """A run's pooled results. `notes` say how to read them, and `settings` has dotted keys.

    It has no figure of any single site, since the sites agreed to tell those only to the
    coordinator.
    """

    format: Literal[1] = 1
    sites: int
    rounds: int
    metrics: Metrics
    notes: list[str] = []
    study: StudySummary | None = None
    methods: list[str] = []
    settings: dict[str, Any] = {}


def report_for_sites(folder: Path) -> str:
    """Returns the `SiteReport` of the finished run in `folder`, as JSON of at most `MAX_BYTES`."""
    summary = read_summary(folder)
    report = SiteReport(
        format=1,
        sites=sum(client.status not in ("excluded", "lost") for client in summary.clients),
        rounds=summary.rounds,
        metrics=summary.metrics,
        notes=list(_notes(summary)),
    )
    if summary.study is None:
        return report.model_dump_json(exclude_unset=True)
    run = Run.load(folder, "")
    run = presentation_of(run).adapted(run)
    report.methods = list(methods(run, summary.study))
    report.settings = {k: v for k, v in run.settings.items() if k in _SHOWN or k[:5] == "task."}
    tables = _pooled(summary.study.tables, bool(run.settings.get("task.site_effects")))
    while True:
        changes = {"tables": StudyTables.model_validate(tables), "warnings": []}
        report.study = summary.study.model_copy(update=changes)
        text = report.model_dump_json(exclude_unset=True)
        if len(text.encode()) <= MAX_BYTES or not tables:
            return text
        del tables[name := max(tables, key=lambda name: len(str(tables[name])))]
        report.notes = [*report.notes, f"{name}.csv is too large to send. Ask the analyst for it."]


def _notes(summary: Summary) -> Iterator[str]:
    if summary.not_converged:
        yield f"The fit is in doubt: {summary.not_converged}"
    if summary.trimmed and summary.metrics:
        ends = f"the {summary.trimmed} best and {summary.trimmed} worst"
        yield f"In case {ends} sites lied, the scores are kept within the range of the others'."
    if summary.rounding:
        yield "The scores are approximate: each site hid any count under its min_count."
    names = [quote(client.name) for client in summary.clients]
    for warning in summary.study.warnings if summary.study else ():
        if not any(name in warning for name in names):
            yield warning


def _pooled(tables: StudyTables, has_site_effects: bool) -> dict[str, list[dict[str, Any]]]:
    """Returns the tables without the rows and columns that are about one site."""

    def is_own_intercept(term: object) -> bool:
        return has_site_effects and str(term).startswith("site=")

    def is_pooled(row: dict[str, Any]) -> bool:
        if "" in row:  # of the covariance, whose other keys are terms
            return not is_own_intercept(row[""])
        return not ("site" in row or row.get("by") == "site" or is_own_intercept(row.get("term")))

    kept = {name: list(filter(is_pooled, rows)) for name, rows in tables.written().items()}
    return {
        name: [{key: row[key] for key in row if not is_own_intercept(key)} for row in rows]
        for name, rows in kept.items()
        if rows
    }
