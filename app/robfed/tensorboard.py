"""Writes a run's metrics as TensorBoard event files, while it runs. Needs the extra."""

from functools import partial
from pathlib import Path
from typing import Any

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError
from robfed_server.run.observer import Observer
from robfed_server.run.summary import Summary

FOLDER = "tensorboard"


class TensorBoard(Observer):
    def __init__(self, run_folder: Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise InputError(
                'output.tensorboard needs an extra: pip install ".[tensorboard]" in the checkout.'
            ) from error
        self._open, self._folder = partial(SummaryWriter, flush_secs=5), run_folder / FOLDER
        self._writer: Any = None

    def recorded(self, line: dict[str, Any]) -> None:
        number = line["round"]
        # A resumed run plays some rounds again, and `purge_step` hides their earlier values.
        self._writer = writer = self._writer or self._open(str(self._folder), purge_step=number)
        for name, value in line.items():
            if name != "round" and value is not None:
                writer.add_scalar(name, value, number)

    def conclude(self, summary: Summary, model: Arrays) -> None:
        if self._writer:
            self._writer.close()
