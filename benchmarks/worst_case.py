"""Every defence against every attack, judged by the attack that hurts it most.

    python benchmarks/worst_case.py [siege] [milder] [magic] [digits] [--out DIR] [--jobs N]

It prints the tables of docs/defences.md, and continues where it was stopped. The defaults meet
every attack on every seed. A named rule meets every attack on the first seed and its two worst on
the others, which can only flatter it.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import get_args

from robfed.configuration import load_config
from robfed.research.runner import CompletedRun, run_all
from robfed_common.config.clients import AttackName

SEEDS = (0, 1, 2)
QUIET = ("output.evaluate_every=1000", "output.baselines=false", "output.report=false")

Settings = tuple[str, ...]

_NAMES = get_args(AttackName)
ATTACKS = {name: f'attack="{name}"' for name in _NAMES[: _NAMES.index("custom")]}
ATTACKS["strong impostor"] = 'attack="impostor", scale=0.2'
ATTACKS["label-flip with a boast"] = 'attack="label-flip", claimed_rows=100000'
INFLATION = {"inflation": 'attack="bit-flip", scale=-100.0'}

DEFAULT, REFERENCE = "default", "default with 100 reference rows"
_RULES = ["median", "trimmed-mean", "geometric-median", "krum", "multi-krum"]
_RULES += ["centered-clipping", "caf", "spectral-trim"]
DEFENCES: dict[str, Settings] = {
    REFERENCE: ("data.reference=100",),
    DEFAULT: (),
    **{rule: (f"defense.rule={rule}",) for rule in _RULES},
    "bucketing + geometric-median": (
        "defense.rule=geometric-median",
        'defense.before=["bucketing"]',
        "defense.allow_breakdown=true",
    ),
    "arc + nnm + geometric-median": (
        "defense.rule=geometric-median",
        'defense.before=["arc", "nnm"]',
    ),
}


@dataclass(frozen=True)
class Arena:
    """16 clients on one example. `alone` pairs attacks with the one kind of reply to alter."""

    title: str
    example: str
    settings: Settings
    hostile: int
    defences: Sequence[str]
    alone: Sequence[tuple[str, str]]

    def attacks(self, defence: str) -> dict[str, str]:
        if defence not in (DEFAULT, REFERENCE):
            return ATTACKS
        alone = {
            f"{attack} on {part}": f'{(ATTACKS | INFLATION)[attack]}, only=["{part}"]'
            for attack, part in self.alone
        }
        return ATTACKS | alone

    def attacked(self, defence: str, attack: str) -> Settings:
        attackers = f"clients.byzantine=[{{count={self.hostile}, {self.attacks(defence)[attack]}}}]"
        budget = f"defense.max_byzantine={self.hostile}"
        return *DEFENCES[defence], "clients.count=16", budget, attackers

    def undisturbed(self, defence: str) -> Settings:
        """The same honest sites alone, under the plain mean."""
        rows = DEFENCES[defence] if defence == REFERENCE else ()
        alone = f"clients.count={16 - self.hostile}", "clients.byzantine=[]"
        return *rows, *alone, "defense.max_byzantine=0", "defense.rule=mean"


def _mnist(alpha: float, hostile: int, rounds: int, defences: Sequence[str]) -> Arena:
    return Arena(
        f"MNIST, α = {alpha}, {hostile} hostile, {rounds} rounds",
        "mnist-siege",
        ("data.reference=", f"data.partition.alpha={alpha}", f"rounds={rounds}"),
        hostile,
        defences,
        [("mimic", "gradient"), ("inflation", "sensitivity"), ("bit-flip", "smoothness")],
    )


def _magic() -> Arena:
    shares = (400 + round(500 * site / 12) for site in range(13))
    counts = ", ".join(f"{{g={g}, h={1000 - g}}}" for g in shares)
    return Arena(
        "MAGIC by newton, 3 hostile",
        "magic-fednd",
        ("algorithm=", "rounds=", f"data.partition.counts=[{counts}]"),
        3,
        [DEFAULT],
        list(product(("bit-flip", "min-max", "optimized"), ("gradient", "direction", "slopes"))),
    )


def _digits(task: str, hostile: int) -> Arena:
    is_cleaning = task == "clean-labels"
    parts = ("proxy-gradient", "gradient", "upper-gradient") if is_cleaning else ()
    return Arena(
        f"digits, {task}, {hostile} hostile",
        "digits-cleaning",
        ("data.train=1000", f"task.kind={task}", *(() if is_cleaning else ["data.label_noise=0"])),
        hostile,
        [DEFAULT] if hostile < 8 else [REFERENCE],
        list(product(("label-flip",), parts)),
    )


_BLIND = [defence for defence in DEFENCES if defence != REFERENCE]
GROUPS = {
    "siege": [_mnist(0.1, 6, 150, list(DEFENCES)), _mnist(1.0, 10, 150, [REFERENCE])],
    "milder": [_mnist(0.1, 3, 75, _BLIND), _mnist(1.0, 6, 75, _BLIND), _mnist(1.0, 3, 75, _BLIND)],
    "magic": [_magic()],
    "digits": [_digits("clean-labels", 3), _digits("clean-labels", 10), _digits("classify", 10)],
}


@dataclass(frozen=True)
class Bench:
    out: Path
    jobs: int | None

    def accuracies(
        self, arena: Arena, trials: dict[str, Settings], seeds: Sequence[int]
    ) -> dict[str, list[float]]:
        """A run that an attack brings down scores 0."""
        configs = {
            f"{name} {seed}": load_config(
                arena.example, [*QUIET, *arena.settings, *settings, f"seed={seed}"]
            )
            for (name, settings), seed in product(trials.items(), seeds)
        }
        scores = {
            name: _accuracy(completed)
            for name, completed in run_all(configs, self.out, jobs=self.jobs).items()
        }
        return {name: [scores[f"{name} {seed}"] for seed in seeds] for name in trials}

    def verdict(self, arena: Arena, defence: str) -> str:
        trials = {attack: arena.attacked(defence, attack) for attack in arena.attacks(defence)}
        if defence not in (DEFAULT, REFERENCE):
            first = self.accuracies(arena, trials, SEEDS[:1])
            trials = {attack: trials[attack] for attack in sorted(first, key=first.__getitem__)[:2]}
        scores = self.accuracies(arena, trials | {"none": arena.undisturbed(defence)}, SEEDS)
        undisturbed = mean(scores.pop("none"))
        attack = min(scores, key=lambda name: mean(scores[name]))
        worst, spread = mean(scores[attack]), stdev(scores[attack])
        return f"{worst:.3f} ± {spread:.3f} | {attack} | {undisturbed:.3f}"

    def table(self, arena: Arena) -> Iterator[str]:
        yield f"\n| {arena.title} | worst accuracy | under | honest sites alone |"
        yield "| --- | --- | --- | --- |"
        for defence in arena.defences:
            yield f"| {defence} | {self.verdict(arena, defence)} |"


def _accuracy(completed: CompletedRun) -> float:
    if completed.error is None:
        return completed.result.metrics["accuracy"] or 0.0
    if (completed.folder / "summary.json").exists() and completed.result.summary[
        "status"
    ] == "failed":
        return 0.0
    raise SystemExit(completed.error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--out", type=Path, default=Path("runs/worst-case"))
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for group in given.groups or GROUPS:
        for arena in GROUPS[group]:
            for line in Bench(given.out, given.jobs).table(arena):
                print(line, flush=True)


if __name__ == "__main__":
    main()
