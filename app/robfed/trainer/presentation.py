"""A trainer's report, whose metrics are the user's own."""

from collections.abc import Iterator

from robfed.report.findings import Remark, defence_findings, ending, verdict
from robfed.report.presentation import Presentation
from robfed.report.record import Run


class TrainerPresentation(Presentation):
    template = "trainer/page.html"

    def findings(self, run: Run) -> list[Remark]:
        return verdict(run, (*ending(run), *_metrics(run), *defence_findings(run)))


def _metrics(run: Run) -> Iterator[Remark]:
    if not run.summary.metrics:
        detail = "Define evaluate, with the same names at every site."
        yield Remark("warning", "The model was not evaluated.", detail)
    elif run.summary.tested_by_clients:
        detail = "They are means, weighted by the rows that each trains on."
        if trimmed := run.summary.trimmed:
            detail += f" Up to {trimmed} at each extreme are left out, in case they lied."
        yield Remark("note", "The metrics are the sites' own reports.", detail)
