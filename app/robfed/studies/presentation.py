"""How a report shows a study."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from robfed.report.findings import Remark, verdict
from robfed.report.presentation import Presentation
from robfed.report.record import Run
from robfed.studies.cohort import cohort
from robfed.studies.effects import site_plots, subgroup_plots
from robfed.studies.findings import study_findings
from robfed.studies.flow import flow_boxes
from robfed.studies.forest import Forest
from robfed.studies.methods import family, methods, title
from robfed.studies.splines import spline_curves
from robfed.studies.survival import Survival


class StudyPresentation(Presentation):
    """Shows a study as a paper would: its cohort, its estimates, its curves and its methods."""

    template = "studies/page.html"
    helpers: ClassVar[Mapping[str, Callable[..., Any]]] = {
        "cohort": cohort,
        "family": family,
        "flow_boxes": flow_boxes,
        "forest": Forest.of,
        "methods": methods,
        "site_plots": site_plots,
        "spline_curves": spline_curves,
        "subgroup_plots": subgroup_plots,
        "survival": Survival.of,
    }
    member = "site"
    shows_influence = False

    def adapted(self, run: Run) -> Run:
        """Leaves out Newton's steps, which are no learning curve.

        A study allows for no liar unless its settings say so.
        """
        max_byzantine = run.max_byzantine if "defense.max_byzantine" in run.settings else 0
        return replace(run, curves={}, influence={}, max_byzantine=max_byzantine)

    def title(self, run: Run) -> str:
        return title(run)

    def findings(self, run: Run) -> list[Remark]:
        return verdict(run, study_findings(run))
