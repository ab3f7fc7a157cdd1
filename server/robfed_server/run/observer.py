"""Hooks for whoever runs the coordinator: a progress display, or an experiment that knows more."""

from typing import Any

from robfed_common.arrays import Arrays
from robfed_common.tasks.context import RunContext
from robfed_server.training.algorithms.base import State
from robfed_server.run.scoring import Pending


class Observer:
    def began(self, context: RunContext, description: str) -> None:
        """The schema is agreed, or the checkpoint is loaded."""

    def measure(self, round_number: int, state: State) -> Pending | None:
        """Called between rounds. It must be quick, and leave the slow part to what it returns."""
        return None

    def recorded(self, line: dict[str, Any]) -> None:
        """A line went into `metrics.jsonl`. Called from another thread."""

    def save(self) -> Arrays:
        """What its later measures depend on, as of the last line recorded."""
        return {}

    def restore(self, arrays: Arrays) -> None:
        """Gets what all observers saved. Called ahead of `began`."""

    def conclude(self, summary: dict[str, Any], state: State) -> None:
        """May add to the summary before it is written."""
