"""Writes each round's lines, and checkpoints, on a thread that the next round does not wait for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from robfed_common.outcomes.base import Metrics
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.run.folder import RunFolder
from robfed_server.run.observer import Observer
from robfed_server.run.scoring import Pending
from robfed_server.run.writer import BackgroundWriter


class Recorder:
    """`metrics` are the latest. `on_saved` is told the last exchange that a checkpoint covers."""

    def __init__(
        self, folder: RunFolder, observers: Sequence[Observer], on_saved: Callable[[int], None]
    ) -> None:
        self.metrics: Metrics = {}
        self.writer = BackgroundWriter()
        self._folder, self._observers, self._on_saved = folder, observers, on_saved

    def record_round(
        self, line: dict[str, Any], pending: list[Pending | None], influence: dict[str, float]
    ) -> None:
        self.writer.submit(partial(self._record_round, line, pending, influence))

    def save(self, checkpoint: Checkpoint) -> None:
        """Adds what only this thread knows, since it runs behind the rounds."""
        observed = {key: value for each in self._observers for key, value in each.save().items()}
        self._folder.save(checkpoint | {"metrics": self.metrics, "observers": observed})
        self._on_saved(checkpoint["exchanges"])

    def restore(self, checkpoint: Checkpoint) -> None:
        self.metrics = checkpoint.get("metrics", {})
        for observer in self._observers:
            observer.restore(checkpoint.get("observers", {}))

    def _record_round(
        self, line: dict[str, Any], pending: list[Pending | None], influence: dict[str, float]
    ) -> None:
        metrics = {name: value for job in pending if job for name, value in job().items()}
        self.metrics = self.metrics | metrics
        self._folder.append("metrics.jsonl", line | metrics)
        shares = {name: round(share, 5) for name, share in influence.items()}
        self._folder.append("influence.jsonl", {"round": line["round"], "shares": shares})
        for observer in self._observers:
            observer.recorded(line | metrics)
