"""What a report reads from a run's folder. Keys that it does not know are passed over."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from robfed.results import read_lines
from robfed_common.arrays import Vector
from robfed_common.data.schema import NumberColumn
from robfed_common.errors import InputError
from robfed_common.saved_model.model_file import MODEL_FILE, read_model
from robfed_common.settings.files import read_toml
from robfed_server.run.folder import EntryT, read_entry, read_summary
from robfed_server.run.summary import ClientSummary, Summary
from robfed_server.run.tables import Entry

_COUNTERS = ("round", "exchanges", "seconds")
_STRONGEST_FEATURES = 10

# The page is passed around, and clients must not be able to foresee the defence's draws.
_SECRET = "defense.seed"


class Event(Entry):
    """One line of `events.jsonl`."""

    time: str
    event: str
    client: str | None = None
    reason: str


class _Shares(Entry):
    round: int
    shares: dict[str, float]


class _Round(Entry):
    round: int


@dataclass(frozen=True)
class Run:
    """A run, as a report reads it.

    `curves` gives each metric's (round, value) pairs, `influence` each client's share by round.

    `weights` are a linear model's strongest, where its features have names. `target` is the
    label, where that is a number.
    """

    name: str
    summary: Summary
    settings: dict[str, Any]
    max_byzantine: int
    curves: dict[str, list[tuple[int, float]]]
    influence: dict[str, Vector]
    events: list[Event]
    classes: tuple[str, ...]
    target: NumberColumn | None
    weights: dict[str, float]

    @classmethod
    def load(cls, folder: Path, name: str) -> Self:
        if (folder / "run.json").exists() and not (folder / "summary.json").exists():
            raise InputError(f"The run in {folder} has not ended. Wait for it, or --resume it.")
        summary = read_summary(folder)
        settings = dict(_flattened(read_toml(folder / "config.toml")))
        settings.pop(_SECRET, None)
        events = list(_lines(Event, folder / "events.jsonl"))
        curves, influence = _curves(folder / "metrics.jsonl"), _influence(folder)
        max_byzantine = settings.get("defense.max_byzantine")
        if not isinstance(max_byzantine, int):
            max_byzantine = (len(summary.clients) - 1) // 4
        return cls(
            name, summary, settings, max_byzantine, curves, influence, events, *_model(folder)
        )

    @property
    def task(self) -> str:
        return str(self.settings.get("task.kind", "classify"))

    @property
    def unit(self) -> str:
        """Returns the word for what each reply came from: "site" or "group"."""
        return "group" if self.summary.privacy.groups else "site"

    @property
    def scores(self) -> tuple[str, ...]:
        """Returns the names of the run's test scores, the main one first."""
        return ("rmse", "mae", "r2") if self.target else ("accuracy", "f1", "auc")

    def clients_that_are(self, status: str) -> list[ClientSummary]:
        return [client for client in self.summary.clients if client.status == status]

    def share(self, client: ClientSummary) -> float:
        """Returns a client's mean share of the influence over the rounds."""
        return float(self.influence[client.name].mean()) if client.name in self.influence else 0.0


def distinct_names(folders: Sequence[Path]) -> list[str]:
    """Returns the shortest ends of the paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    for depth in range(1, max(map(len, paths))):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(names)) == len(set(paths)):
            return names
    return list(map(str, folders))


def shown(setting: object) -> str:
    """Returns a setting's value as text for the page."""
    if isinstance(setting, str):
        return setting
    return "" if setting is None else json.dumps(setting, ensure_ascii=False, default=str)


def _lines(kind: type[EntryT], path: Path) -> Iterator[EntryT]:
    return (read_entry(kind, line, path) for line in read_lines(path))


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value != []:
            yield f"{prefix}{key}", value


def _curves(path: Path) -> dict[str, list[tuple[int, float]]]:
    curves = defaultdict(list)
    for line in read_lines(path):
        number = read_entry(_Round, line, path).round
        for name, value in line.items():
            if name not in _COUNTERS and isinstance(value, int | float) and math.isfinite(value):
                curves[name].append((number, float(value)))
    return dict(curves)


def _influence(folder: Path) -> dict[str, Vector]:
    """Returns each client's share in each round.

    The result is empty under a rule that cannot say whose replies it used.
    """
    rounds = [line.shares for line in _lines(_Shares, folder / "influence.jsonl")]
    names = set[str]().union(*rounds)
    return {name: np.array([shares.get(name, 0.0) for shares in rounds]) for name in names}


def _model(folder: Path) -> tuple[tuple[str, ...], NumberColumn | None, dict[str, float]]:
    saved = read_model(folder / MODEL_FILE)
    spec = saved.spec
    schema = spec.agreed
    layer = saved.linear_weights() if schema.columns else None
    if layer is None:
        return schema.classes, schema.target, {}
    weights = layer[0][0] if len(layer[0]) == 1 else np.ptp(layer[0], axis=0)
    if schema.target:
        weights = weights * schema.target.deviation
    strongest, names = np.argsort(-np.abs(weights))[:_STRONGEST_FEATURES], schema.feature_names
    named = {names[at]: float(weights[at]) for at in strongest if weights[at]}
    return schema.classes, schema.target, named
