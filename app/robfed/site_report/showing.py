"""Turns the `report.json` that a site was sent into tables and a page.

The site fills its own templates, so whatever the coordinator wrote stays text.
"""

import logging
from collections.abc import Collection
from pathlib import Path

from jinja2 import TemplateError
from markupsafe import Markup

from robfed.report.page import SIGNATURE, TITLES, environment
from robfed.report.record import Run
from robfed.site_report.contents import SiteReport
from robfed.studies.presentation import StudyPresentation
from robfed_client.site.results import REPORT_FILE, keeping
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_server.run.folder import read_entry, read_json
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables

log = logging.getLogger("robfed")

PAGE_FILE = "report.html"

# These have a figure or a layout of their own, or are for programs. Any other is shown as it is.
_DRAWN = {"estimates", "covariance", "cohort", "complete_cases", "survival", "log_rank"}
_DRAWN |= {"flow", "splines", "subgroups", "joint_tests", "proportional_hazards", "baseline_hazard"}

# A template that is given impossible figures can fail in any of these ways.
_UNFIT = TemplateError, ArithmeticError, LookupError, StopIteration, TypeError, ValueError


def read_report(folder: Path) -> SiteReport:
    return read_entry(SiteReport, read_json(folder / REPORT_FILE), folder / REPORT_FILE)


def sections(report: SiteReport) -> Markup:
    """Returns the report's sections, as HTML."""
    # The study's own macros draw its tables. Of a run, they need only the settings.
    blank = Summary(
        status="finished",
        rounds=report.rounds,
        exchanges=0,
        seconds=0,
        algorithm="",
        defense="",
        metrics={},
        clients=[],
        study=report.study,
    )
    tables = report.study.tables.written() if report.study else {}
    try:
        page = (
            environment()
            .get_template("site_report/sections.html")
            .render(
                report=report,
                run=Run("", blank, report.settings, 0, {}, {}, [], (), None, {}),
                others={name: rows for name, rows in tables.items() if rows and name not in _DRAWN},
                titles=TITLES,
                **StudyPresentation.helpers,
            )
        )
    except _UNFIT as error:
        raise InputError("The coordinator's report has figures that cannot be drawn.") from error
    return Markup(page)


def write_results(folder: Path, inputs: Collection[Path | None] = ()) -> None:
    """Writes a CSV file for each table of the report in `folder`, and `report.html`.

    A table never takes the place of one of the site's `inputs`. The run's outcome stands even if
    the report is unusable.
    """
    taken = {path.resolve() for path in inputs if path}
    try:
        report = read_report(folder)
        tables = {
            "pooled-" * ((folder / f"{name}.csv").resolve() in taken) + name: rows
            for name, rows in (report.study.tables.written() if report.study else {}).items()
        }
        template = environment().get_template("site_report/page.html")
        page = template.render(signature=Markup(SIGNATURE), report=report, body=sections(report))
        with keeping([folder / PAGE_FILE, *(folder / f"{name}.csv" for name in tables)]):
            write_tables(folder, tables)
            write_text(folder / PAGE_FILE, page)
    except (InputError, OSError) as error:
        log.warning("No report was written. %s", error)
    else:
        log.info("The pooled results are in %s.", folder / PAGE_FILE)
