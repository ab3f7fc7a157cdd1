"""Which presentation a report uses for which task."""

from robfed.report.presentation import Presentation
from robfed.report.record import Run
from robfed.studies.presentation import StudyPresentation
from robfed.trainer.presentation import TrainerPresentation
from robfed.trees.presentation import TreePresentation

PRESENTATIONS: dict[str, Presentation] = dict.fromkeys(
    ("cox", "describe", "glm"), StudyPresentation()
)
PRESENTATIONS["trainer"] = TrainerPresentation()


def presentation_of(run: Run) -> Presentation:
    """Returns the presentation of a run's task. A task that is not listed is shown as training."""
    if run.summary.trees:
        return TreePresentation()
    return PRESENTATIONS.get(run.task) or Presentation()
