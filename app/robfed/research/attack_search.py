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
CLIMBERS, CLIMBS, FINALISTS = 3, 2, 4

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

    def fall(self, honest: "AttackTrial", metrics: Sequence[str]) -> float:
        """Returns the largest mean fall of any metric below the honest sites' on the same seeds.

        An attack that is always refused comes after all others.
        """
        kept = [seed for seed, run in enumerate(self.runs) if not _is_contested(run)]
        if not kept:
            return -math.inf
        alone = (fmean(honest.scores(metric)[seed] for seed in kept) for metric in metrics)
        return max(own - fmean(self.scores(each)) for own, each in zip(alone, metrics, strict=True))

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

    def run(
        self,
        metrics: Sequence[str],
        seeds: int,
        trial_rounds: int | None = None,
        *,
        back_doors: bool = True,
    ) -> SearchResult:
        """Climbs from each starting attack, and repeats the worst ones over `seeds` seeds.

        The climb's runs may be cut to `trial_rounds`. The repeats are always whole.
        """
        honest = self._honest(metrics, seeds, None)
        short = self._honest(metrics, 1, trial_rounds)
        exchanges, all_exchanges = (t.runs[0].result.summary["exchanges"] for t in (short, honest))

        def ranked(trials: Iterable[AttackTrial], alone: AttackTrial = short) -> list[AttackTrial]:
            return sorted(trials, key=lambda trial: -trial.fall(alone, metrics))

        grid = TREE_GRID if isinstance(self._config.task, TreeSettings) else GRID
        tried = self._trials(self._attacks(grid.starts), 1, trial_rounds)
        for _ in range(CLIMBS):
            leaders = [trial.attack for trial in _first_of_each(ranked(tried))[:CLIMBERS]]
            moves = [each for a in leaders if a for each in grid.neighbours(a, exchanges)]
            known = [trial.attack for trial in tried]
            tried += self._trials([each for each in moves if each not in known], 1, trial_rounds)
        finalists = ranked(tried)[:2]
        families = [trial for trial in _first_of_each(ranked(tried)) if trial not in finalists]
        finalists += families[: FINALISTS - 2]
        # An attack that is refused on one seed may do its worst, unrefused, on another.
        refused = [trial for trial in tried if trial.contested and trial not in finalists]
        refused.sort(key=lambda trial: trial.runs[0].result.metrics.get(metrics[0]) or 0)
        finalists += refused[:1]
        repeats = [_stretched(trial.attack, all_exchanges / exchanges) for trial in finalists]
        worst = ranked(self._trials(repeats, seeds), honest)
        others = [] if trial_rounds else families[FINALISTS - 2 :]
        doors = self._trials(self._attacks(grid.back_doors), seeds) if back_doors else []
        listed = [trial.attack for trial in (*finalists, *others)]
        contested = [trial for trial in tried if trial.contested and trial.attack not in listed]
        return SearchResult(honest, worst + others, doors, len(tried), contested)

    def _honest(self, metrics: Sequence[str], seeds: int, rounds: int | None) -> AttackTrial:
        """Runs the honest sites alone, and checks that their runs suit a search."""
        if unsuited := set(metrics).intersection(LOWER_IS_BETTER):
            raise InputError(
                f"The search lowers its metric, so {min(unsuited)} cannot serve as one."
            )
        (honest,) = self._trials([None], seeds, rounds)
        if errors := [run.error for run in honest.runs if run.error]:
            raise RunError(f"The honest sites alone fail: {errors[0]}")
        for metric in metrics:
            if honest.runs[0].result.metrics.get(metric) is None:
                raise InputError(f"The runs have no metric {metric!r}.")
        return honest

    def _attacks(self, tables: Iterable[dict[str, Any]]) -> list[Byzantine]:
        return [Byzantine(count=self._hostile, **table) for table in tables]

    def _trials(
        self, attacks: Sequence[Byzantine | None], seeds: int, rounds: int | None = None
    ) -> list[AttackTrial]:
        configs = {
            f"{attack.attack if attack else 'honest'} {place} {seed}": self._with(
                attack, seed, rounds
            )
            for (place, attack), seed in product(enumerate(attacks), range(seeds))
        }
        runs = iter(run_all(configs, self._out, jobs=self._jobs, cluster=self._cluster).values())
        return [
            AttackTrial(attack, [_begun(next(runs)) for _ in range(seeds)]) for attack in attacks
        ]

    def _with(self, attack: Byzantine | None, seed: int, rounds: int | None) -> Config:
        table = self._config.model_dump(mode="json", exclude_none=True)
        clients = table["clients"]
        honest = len(clients["sites"]) or clients["count"] - self._hostile
        clients["count"] = honest + (self._hostile if attack else 0)
        clients["byzantine"] = [attack.model_dump(mode="json", exclude_none=True)] if attack else []
        if attack is None:
            table["defense"] = {"max_byzantine": 0, "rule": "mean"}
        if rounds:
            table["rounds"] = rounds
        return load_config(table | {"seed": self._config.seed + seed})


def table(findings: SearchResult, metrics: Sequence[str]) -> str:
    rows = [["attack", "seeds", *metrics, "fall", "back_door_success", "contested"]]
    for trial in (findings.honest, *findings.attacks, *findings.back_doors, *findings.contested):
        success = trial.scores("back_door_success") if trial in findings.back_doors else []
        *scores, door = (spread(e) if e else "" for e in (*map(trial.scores, metrics), success))
        fall = f"{trial.fall(findings.honest, metrics):.3f}" if trial.attack and scores[0] else ""
        seeds, contested = str(len(trial.runs)), str(trial.contested or "")
        rows.append([_spelled(trial), seeds, *scores, fall, door, contested])
    return markdown(rows)


def _stretched(attack: Byzantine | None, factor: float) -> Byzantine | None:
    """Returns the attack for a run that is so many times as long, so that a late one stays late."""
    if attack is None or not attack.after:
        return attack
    return attack.model_copy(update={"after": round(attack.after * factor)})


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


def _first_of_each(trials: list[AttackTrial]) -> list[AttackTrial]:
    """Returns the first trial of each family of attacks."""
    families: dict[str, AttackTrial] = {}
    for trial in trials:
        families.setdefault(trial.attack.attack if trial.attack else "", trial)
    return list(families.values())
