"""Tunes every family of attacks against a configuration's defence, by the result of whole runs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from robfed.config.loading import load_config
from robfed.config.whole import Config
from robfed.research.attack_grid import BACK_DOORS, STARTS, neighbours
from robfed.research.runner import CompletedRun, run_all
from robfed.research.sweep import LOWER_IS_BETTER, markdown, spread
from robfed_client.attacks.settings import Byzantine
from robfed_common.errors import InputError, RunError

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
        """Returns the metric of each run.

        A run that an attack brings down counts as the attack's full success.
        """
        lost = float(metric == "back_door_success")
        return [lost if run.error else run.result.metrics.get(metric) or 0.0 for run in self.runs]

    def mean(self, metric: str) -> float:
        return fmean(self.scores(metric))


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    `attacks` has the worst first: the finalists, then each other family's worst on one seed.
    """

    honest: AttackTrial
    attacks: list[AttackTrial]
    back_doors: list[AttackTrial]
    tried: int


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
        tried = self._trials(self._attacks(STARTS), 1)
        for _ in range(CLIMBS):
            leaders = [trial.attack for trial in _worst_of_each(tried, metric)[:CLIMBERS]]
            moves = [each for a in leaders if a for each in neighbours(a, exchanges)]
            known = [trial.attack for trial in tried]
            tried += self._trials([each for each in moves if each not in known], 1)
        finalists = sorted(tried, key=lambda trial: trial.mean(metric))[:2]
        families = [trial for trial in _worst_of_each(tried, metric) if trial not in finalists]
        finalists += families[: FINALISTS - 2]
        worst = self._trials([trial.attack for trial in finalists], seeds)
        worst.sort(key=lambda trial: trial.mean(metric))
        back_doors = self._trials(self._attacks(BACK_DOORS), seeds)
        return SearchResult(honest, worst + families[FINALISTS - 2 :], back_doors, len(tried))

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
    rows = [["attack", "seeds", metric, "back_door_success"]]
    for trial in (findings.honest, *findings.attacks, *findings.back_doors):
        success = spread(trial.scores("back_door_success")) if trial in findings.back_doors else ""
        rows.append([_spelled(trial), str(len(trial.runs)), spread(trial.scores(metric)), success])
    return markdown(rows)


def _spelled(trial: AttackTrial) -> str:
    if trial.attack is None:
        return "none: the honest sites alone, plain mean"
    table = trial.attack.model_dump(exclude_defaults=True, exclude={"attack", "count", "options"})
    settings = (
        f"{key}={json.dumps(value)}" for key, value in (table | trial.attack.options).items()
    )
    failures = [f"(a run failed: {run.error})" for run in trial.runs if run.error]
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
