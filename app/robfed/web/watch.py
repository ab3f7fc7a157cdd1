"""A run in progress, as its page shows it. Nothing is read or computed until the page asks."""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robfed.report import charts
from robfed_common.arrays import Vector
from robfed_common.tasks.context import RunContext
from robfed_server.run.admin import AdminApi
from robfed_server.run.observer import Observer

_COUNTERS = ("round", "exchanges", "seconds")


class LiveRun:
    """The curves and the clients' influence, as far as a run's logs have come."""

    def __init__(self, folder: Path, admin: AdminApi) -> None:
        self.folder, self.admin, self.description = folder, admin, ""
        self._lock, self._read = threading.Lock(), defaultdict[str, int](int)
        self._curves = defaultdict[str, list[tuple[int, float]]](list)
        self._places: dict[str, int] = {}
        self._shares: list[Vector] = []  # of every `_stride`th round, by the clients' places
        self._rounds, self._stride = 0, 1

    @property
    def name(self) -> str:
        return self.admin.plan.title or self.folder.name

    def charts(self) -> list[charts.Chart]:
        with self._lock:
            for line in map(json.loads, self._new_lines("metrics.jsonl")):
                for metric, value in line.items():
                    if metric not in _COUNTERS and value is not None and math.isfinite(value):
                        self._curves[metric].append((line["round"], value))
            return [charts.chart(metric, {0: curve}, {}) for metric, curve in self._curves.items()]

    def influence(self, names: list[str]) -> dict[str, Vector]:
        """Returns these clients' shares, in evenly spaced rounds. It is empty if none are kept."""
        with self._lock:
            for text in self._new_lines("influence.jsonl"):
                if self._rounds % self._stride == 0:
                    self._add(json.loads(text)["shares"])
                self._rounds += 1
            places = {name: self._places.get(name, len(self._places)) for name in names}
            return {
                name: np.array([each[at] if at < len(each) else 0.0 for each in self._shares])
                for name, at in places.items()
                if self._places
            }

    def _add(self, shares: dict[str, Any]) -> None:
        places = [self._places.setdefault(name, len(self._places)) for name in shares]
        self._shares.append(np.zeros(len(self._places), np.float32))
        self._shares[-1][places] = list(shares.values())
        if len(self._shares) > charts.STRIP_POINTS:  # so that a long run takes no more memory
            self._shares, self._stride = self._shares[::2], 2 * self._stride

    def _new_lines(self, log: str) -> Iterator[bytes]:
        if not self.description:  # until it has begun, a resumed run may still wind its logs back
            return
        with (self.folder / log).open("rb") as file:
            file.seek(self._read[log])
            while (text := file.readline()).endswith(b"\n"):
                self._read[log] += len(text)
                yield text


class Watch(Observer):
    """An observer that keeps hold of the latest run."""

    def __init__(self) -> None:
        self.run: LiveRun | None = None

    def opened(self, folder: Path, admin: AdminApi) -> None:
        self.run = LiveRun(folder, admin)

    def began(self, context: RunContext, description: str) -> None:
        assert self.run is not None
        self.run.description = description
