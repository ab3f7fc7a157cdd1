"""Tunes every family of attacks against a configuration's defence, by the result of whole runs."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from robfed.config.loading import load_config
from robfed.config.whole import Config
from robfed.research.attack_grid import GRID, TREE_GRID
from robfed.research.runner import CompletedRun, run_all
from robfed.research.sweep import LOWER_IS_BETTER, markdown, spread
from robfed_client.attacks.settings import Byzantine
from robfed_common.errors import InputError, RunError
from robfed_common.trees.settings import TreeSettings

# Hill climbing goes on from the few most harmful families, and the few most harmful attacks are run
# on every seed.
CLIMBERS, CLIMBS, FINALISTS = 3, 2, 5

_QUIET = ("output.evaluate_every=1000000", "output.baselines=false", "output.report=false")


@dataclass(frozen=True)
class AttackTrial:
    """An attack, or None for the honest sites alone, and its run on each seed."""

    attack: Byzantine | None
    runs: list[CompletedRun]

    def scores(self, metric: str) -> list[float]:
        """Returns the metric of each run that did not end as contested.

        A run that an attack brings down in any other way counts as the attack's full success.
        """
        lost = float(metric == "back_door_success")
        decided = (run for run in self.runs if not _is_contested(run))
        return [lost if run.error else run.result.metrics.get(metric) or 0.0 for run in decided]

    def mean(self, metric: str) -> float:
        """Returns the mean score. An attack that is always refused comes after all others."""
        return fmean(self.scores(metric) or [math.inf])

    @property
    def contested(self) -> int:
        return sum(map(_is_contested, self.runs))


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    `attacks` has the worst first: the finalists, then each other family's worst on one seed.
    `contested` has the other attacks that got a run refused, which have no score.
    """

    honest: AttackTrial
    attacks: list[AttackTrial]
    back_doors: list[AttackTrial]
    tried: int
    contested: list[AttackTrial]


class AttackSearch:
    """A search for the worst attack on one configuration.

    The attackers are `defense.max_byzantine` of the clients, or join the configured sites.
    """

    def __init__(
        self,
        source: str,
        overrides: Sequence[str],
        out: Path,
        jobs: int | None,
        cluster: str | None = None,
    ) -> None:
        self._config = load_config(source, [*overrides, *_QUIET])
        self._out, self._jobs, self._cluster = out, jobs, cluster
        self._hostile = self._config.max_byzantine(self._config.clients.total)
        if not self._hostile:
            raise InputError("There is no attacker to tune. Set defense.max_byzantine above 0.")

    def run(self, metric: str, seeds: int) -> SearchResult:
        """Climbs from each starting attack, and repeats the worst ones over `seeds` seeds."""
        if metric in LOWER_IS_BETTER:
            raise InputError(f"The search lowers its metric, so {metric} cannot serve as one.")
        (honest,) = self._trials([None], seeds)
        if error := honest.runs[0].error:
            raise RunError(f"The honest sites alone fail: {error}")
        if honest.runs[0].result.metrics.get(metric) is None:
            raise InputError(f"The runs have no metric {metric!r}.")
        exchanges = honest.runs[0].result.summary["exchanges"]
        grid = TREE_GRID if isinstance(self._config.task, TreeSettings) else GRID
        tried = self._trials(self._attacks(grid.starts), 1)
        for _ in range(CLIMBS):
            leaders = [trial.attack for trial in _worst_of_each(tried, metric)[:CLIMBERS]]
            moves = [each for a in leaders if a for each in grid.neighbours(a, exchanges)]
            known = [trial.attack for trial in tried]
            tried += self._trials([each for each in moves if each not in known], 1)
        finalists = sorted(tried, key=lambda trial: trial.mean(metric))[:2]
        families = [trial for trial in _worst_of_each(tried, metric) if trial not in finalists]
        finalists += families[: FINALISTS - 2]
        worst = self._trials([trial.attack for trial in finalists], seeds)
        worst.sort(key=lambda trial: trial.mean(metric))
        back_doors = self._trials(self._attacks(grid.back_doors), seeds)
        attacks = worst + families[FINALISTS - 2 :]
        listed = [trial.attack for trial in attacks]
        contested = [trial for trial in tried if trial.contested and trial.attack not in listed]
        return SearchResult(honest, attacks, back_doors, len(tried), contested)

    def _attacks(self, tables: Iterable[dict[str, Any]]) -> list[Byzantine]:
        return [Byzantine(count=self._hostile, **table) for table in tables]

    def _trials(self, attacks: Sequence[Byzantine | None], seeds: int) -> list[AttackTrial]:
        configs = {
            f"{attack.attack if attack else 'honest'} {place} {seed}": self._with(attack, seed)
            for (place, attack), seed in product(enumerate(attacks), range(seeds))
        }
        runs = iter(run_all(configs, self._out, jobs=self._jobs, cluster=self._cluster).values())
        return [
            AttackTrial(attack, [_begun(next(runs)) for _ in range(seeds)]) for attack in attacks
        ]

    def _with(self, attack: Byzantine | None, seed: int) -> Config:
        table = self._config.model_dump(mode="json", exclude_none=True)
        clients = table["clients"]
        honest = len(clients["sites"]) or clients["count"] - self._hostile
        clients["count"] = honest + (self._hostile if attack else 0)
        clients["byzantine"] = [attack.model_dump(mode="json", exclude_none=True)] if attack else []
        if attack is None:
            table["defense"] = {"max_byzantine": 0, "rule": "mean"}
        return load_config(table | {"seed": self._config.seed + seed})


def table(findings: SearchResult, metric: str) -> str:
    rows = [["attack", "seeds", metric, "back_door_success", "contested"]]
    for trial in (findings.honest, *findings.attacks, *findings.back_doors, *findings.contested):
        is_back_door = trial in findings.back_doors
        success = trial.scores("back_door_success") if is_back_door else []
        cells = (spread(each) if each else "" for each in (trial.scores(metric), success))
        rows.append([_spelled(trial), str(len(trial.runs)), *cells, str(trial.contested or "")])
    return markdown(rows)


def _is_contested(run: CompletedRun) -> bool:
    return bool(run.error) and run.result.summary["status"] == "contested"


def _spelled(trial: AttackTrial) -> str:
    if trial.attack is None:
        return "none: the honest sites alone, plain mean"
    table = trial.attack.model_dump(exclude_defaults=True, exclude={"attack", "count", "options"})
    settings = (
        f"{key}={json.dumps(value)}" for key, value in (table | trial.attack.options).items()
    )
    failed = (run for run in trial.runs if run.error and not _is_contested(run))
    failures = [f"(a run failed: {run.error})" for run in failed]
    return " ".join([trial.attack.attack, *settings, *failures[:1]])


def _begun(run: CompletedRun) -> CompletedRun:
    """Returns the run, or raises `RunError` if it could not begin.

    Such a run must not count as a success for its attack.
    """
    if run.error and not (run.folder / "summary.json").exists():
        raise RunError(run.error)
    return run


def _worst_of_each(trials: list[AttackTrial], metric: str) -> list[AttackTrial]:
    families: dict[str, AttackTrial] = {}
    for trial in sorted(trials, key=lambda trial: trial.mean(metric)):
        families.setdefault(trial.attack.attack if trial.attack else "", trial)
    return list(families.values())
