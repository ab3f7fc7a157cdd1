"""What a run leaves behind."""

import json
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from robfed_common.metrics import Metrics
from robfed_common.model import Model
from robfed_server.folder import read_json


def load_model(run: str | PathLike[str]) -> Model:
    """From a run's folder, or from its `model.npz` alone."""
    path = Path(run)
    return Model.load(path if path.suffix == ".npz" else path / "model.npz")


class Result:
    """A run's folder. Each part is read when it is first used."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder / "summary.json")

    @property
    def metrics(self) -> Metrics:
        return dict(self.summary["metrics"])

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`."""
        lines = (self.folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [json.loads(line) for line in lines]

    @cached_property
    def model(self) -> Model:
        return load_model(self.folder)
