"""Hooks for whoever runs the coordinator: a progress display, or an experiment that knows more."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from robfed_common.arrays import Arrays
from robfed_common.tasks.context import RunContext
from robfed_server.run.scoring import Pending

if TYPE_CHECKING:
    from robfed_server.run.admin import AdminApi
from robfed_server.run.summary import Summary


class Observer:
    """A set of hooks that the run calls. Each does nothing by default."""

    def opened(self, folder: Path, admin: "AdminApi") -> None:
        """Marks the start of the wait for clients. Any thread may use `admin` from then on."""

    def began(self, context: RunContext, description: str) -> None:
        """Marks the start of training, once the schema is agreed or the checkpoint is loaded."""

    def measure(self, round_number: int, model: Arrays, *, is_last: bool) -> Pending | None:
        """Returns a job that computes extra metrics for this round, or None.

        It is called between rounds, so it must be quick and leave the slow part to the job.
        """
        return None

    def recorded(self, line: dict[str, Any]) -> None:
        """Receives each line that went into `metrics.jsonl`. It is called from another thread."""

    def save(self) -> Arrays:
        """Returns the arrays that later measurements depend on, as of the last line recorded."""
        return {}

    def restore(self, arrays: Arrays) -> None:
        """Receives what all observers saved. It is called before `began`."""

    def conclude(self, summary: Summary, model: Arrays) -> None:
        """Receives the summary before it is written, and may add to it."""
