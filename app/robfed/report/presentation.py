"""How a report shows one kind of task. `robfed.presentations` says which task has which."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from robfed.report.findings import Remark, training_findings, verdict
from robfed.report.record import Run


class Presentation:
    """Shows a task that trains. A task with other results overrides what differs."""

    template: ClassVar[str] = "report/training.html"
    """Defines the macros `page(run)`, for a run alone, and `digest(run)`, for one among others."""

    helpers: ClassVar[Mapping[str, Callable[..., Any]]] = {}
    """The functions that this template calls, beyond those of every page."""

    member: ClassVar[str] = "client"
    """The word for one who takes part."""

    shows_influence: ClassVar[bool] = True

    def adapted(self, run: Run) -> Run:
        """Returns the run as this task's reports show it."""
        return run

    def title(self, run: Run) -> str:
        return f"{run.task} by {run.summary.algorithm}"

    def findings(self, run: Run) -> list[Remark]:
        return verdict(run, training_findings(run))
