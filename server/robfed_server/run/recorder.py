"""Writes each round's lines, and checkpoints, on a thread that the next round does not wait for."""

from collections.abc import Sequence
from typing import Any

from robfed_common.data.outcomes.base import Metrics
from robfed_server.run.checkpoint import Checkpoint
from robfed_server.run.observer import Observer
from robfed_server.run.resources import Resources
from robfed_server.run.scoring import Pending
from robfed_server.run.writer import BackgroundWriter


class Recorder:
    """The writer of a run's logs and checkpoints.

    `round` and `metrics` are the latest recorded. `record_round` and `save` are jobs for `writer`.
    """

    def __init__(self, run: Resources, observers: Sequence[Observer]) -> None:
        self.round = 0
        self.metrics: Metrics = {}
        self.writer = BackgroundWriter()
        self._run, self._folder, self._observers = run, run.folder, observers

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint, adding the metrics and the observers' state.

        Only the writer's thread knows those, since it runs behind the rounds.
        """
        observed = {key: value for each in self._observers for key, value in each.save().items()}
        self._folder.save(checkpoint | {"metrics": self.metrics, "observers": observed})
        self._run.collector.exchanges.durable = checkpoint["exchanges"]

    def restore(self, checkpoint: Checkpoint) -> None:
        self.metrics = checkpoint["metrics"]
        for observer in self._observers:
            observer.restore(checkpoint["observers"])

    def record_round(
        self, line: dict[str, Any], pending: list[Pending | None], influence: dict[str, float]
    ) -> None:
        """Finishes a round's measurements, and appends its metrics and influence to the logs."""
        metrics = {name: value for job in pending if job for name, value in job().items()}
        self.metrics = self.metrics | metrics
        self._folder.append("metrics.jsonl", line | metrics)
        decimals = max(5, 3 + len(str(len(influence))))  # four digits of an equal share
        shares = {name: round(share, decimals) for name, share in influence.items()}
        self._folder.append("influence.jsonl", {"round": line["round"], "shares": shares})
        self.round = line["round"]
        for observer in self._observers:
            observer.recorded(line | metrics)
