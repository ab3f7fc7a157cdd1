"""The experiment of "FedND: Federated Newton Direction for Federated Learning Environment"."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from robfed.config.loading import load_config
from robfed.config.whole import Config
from robfed.research.page import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Page,
    Section,
    add_legend,
    panels,
)
from robfed.research.runner import CompletedRun, run_all
from robfed.research.sweep import spread
from robfed.results import Result, open_model
from robfed.simulation.dataset import Dataset, build_dataset
from robfed.simulation.downloads import fetch_all
from robfed.simulation.ground_truth import matching_rows
from robfed.simulation.roles import Roles
from robfed_common.data.outcomes.classes import auc
from robfed_common.errors import RunError

ROUNDS = 10
STEP_SIZES = (0.01, 0.1, 0.5, 1, 2, 4, 8)
UNTUNED_STEP_SIZE = 0.1
WEIGHTINGS = ("size", "fuzzy")
LOSS_TARGETS = (1e-2, 1e-3)
ACCURACY_MARGIN = 0.005
LEAST_PLOTTED_LOSS = 1e-7

SCORES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "auc": "AUC from scores",
    "label_auc": "AUC from labels",
}

# The means over clients that the paper's text gives: accuracy, F1, AUC.
PUBLISHED = {
    "FedSGD, size": ("0.730", "0.734", "0.702"),
    "FedND, size": ("0.778", "0.784", "0.763"),
    "FedND, fuzzy": ("0.782", "about the same", "0.751"),
}

Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class FedNdPreset:
    """The size of the experiment."""

    seeds: int
    long_rounds: int


FULL, QUICK = FedNdPreset(seeds=5, long_rounds=100), FedNdPreset(seeds=1, long_rounds=30)


def reproduce(
    out: Path, *, quick: bool, jobs: int | None, cluster: str | None = None
) -> tuple[Page, Mapping[str, CompletedRun]]:
    """Runs the paper's experiment, and returns its page and its runs."""
    fetch_all("magic")
    preset = QUICK if quick else FULL
    completed = run_all(runs(preset), out, jobs=jobs, cluster=cluster)
    if error := next((run.error for run in completed.values() if run.error), None):
        raise RunError(f"A run failed: {error}")
    return present(completed, preset), completed


def runs(preset: FedNdPreset) -> dict[str, Config]:
    methods = {f"fedsgd {step}": f"kind = 'fedsgd', step_size = {step}" for step in STEP_SIZES}
    methods |= {"fednd": "kind = 'fednd'", "newton": "kind = 'newton'"}
    kinds = {weighting: (ROUNDS, ROUNDS, weighting) for weighting in WEIGHTINGS}
    kinds["long"] = (preset.long_rounds, 1, "size")
    plan = {}
    for seed, method, kind in product(range(preset.seeds), methods, kinds):
        rounds, every, weighting = kinds[kind]
        if method != "newton" or kind == "long":
            plan[f"{method} {kind} {seed}"] = load_config(
                "magic-fednd",
                [
                    f"seed={seed}",
                    f"rounds={rounds}",
                    f"algorithm={{ {methods[method]} }}",
                    f"defense.weighting={weighting}",
                    f"output.measure_every={every}",
                    f"output.baselines={'true' if method == 'newton' else 'false'}",
                    "output.report=false",
                ],
            )
    return plan


def present(completed: Mapping[str, CompletedRun], preset: FedNdPreset) -> Page:
    study = _Study(completed, range(preset.seeds))
    configurations = {}
    for weighting in WEIGHTINGS:
        untuned = study.of(f"fedsgd {UNTUNED_STEP_SIZE} {weighting}")
        configurations[f"FedSGD, {weighting}"] = untuned
        configurations[f"FedSGD tuned, {weighting}"] = study.tuned(weighting)
        configurations[f"FedND, {weighting}"] = study.of(f"fednd {weighting}")
    configs = [runs(preset)[f"fednd size {seed}"] for seed in study.seeds]
    worlds = [build_dataset(config, Roles.of(config.clients, config.seed)) for config in configs]
    scores = {
        label: [*map(client_scores, results, worlds, study.seeds)]
        for label, results in configurations.items()
    }
    paragraphs = [
        "Logistic regression on MAGIC with standardised features, and five clients as in the "
        "example magic-fednd. The paper gives neither its split, its rounds nor its step sizes, "
        "and our copy lacks its fuzzy rules, so all of these are ours. Each client is scored on "
        "test rows drawn to match its class mix.",
        f"Seeds: {preset.seeds}, each with its own split; ± is the standard deviation over them. "
        f"FedSGD has step size {UNTUNED_STEP_SIZE}. Tuned FedSGD has whichever of "
        f"{', '.join(map(str, STEP_SIZES))} ends with the lowest training loss, so no test row "
        "has a say. Every run's settings are in its folder in runs/.",
    ]
    sections = [_means(scores), _clients(scores), _step_sizes(study), _race(study, preset)]
    return Page("FedND", paragraphs, sections)


def client_scores(result: Result, dataset: Dataset, seed: int) -> list[Scores]:
    """Returns each client's test scores, as in a run's summary.

    It adds `label_auc`, the AUC of the predicted labels in place of their scores.
    """
    spec, arrays = open_model(result.folder, None, {})
    assert dataset.test is not None
    predictor = spec.task.predictor(spec.agreed, spec.seed)
    test = predictor.encode(dataset.test)
    probabilities = np.asarray(predictor.predict(arrays, test.features))
    scores: list[Scores] = []
    for shard in dataset.shards.values():
        rows = matching_rows(test.labels, spec.agreed.outcome.encode(shard.train), seed)
        labels, chances = test.labels[rows], probabilities[rows]
        scores.append(
            spec.agreed.outcome.score(labels, chances)
            | {"label_auc": auc(labels == 1, chances.argmax(1))}
        )
    return scores


@dataclass(frozen=True)
class _Study:
    """The completed runs of the experiment. Each list of results has one for each seed."""

    completed: Mapping[str, CompletedRun]
    seeds: range

    def of(self, name: str) -> list[Result]:
        return [self.completed[f"{name} {seed}"].result for seed in self.seeds]

    def tuned(self, kind: str) -> list[Result]:
        by_seed = zip(*(self.of(f"fedsgd {step} {kind}") for step in STEP_SIZES), strict=True)
        return [min(results, key=_excess_loss) for results in by_seed]


def _excess_loss(result: Result) -> float:
    violation = result.metrics["violation"]
    return math.inf if violation is None else violation


def _over_clients(
    summarise: Callable[[list[float]], float], by_seed: Sequence[list[Scores]], name: str
) -> str:
    return spread(summarise([each[name] or 0.0 for each in clients]) for clients in by_seed)


def _means(scores: Mapping[str, Sequence[list[Scores]]]) -> Section:
    table = [["", *SCORES.values(), "deviation among clients", "paper: accuracy / F1 / AUC"]]
    for label, by_seed in scores.items():
        means = [_over_clients(statistics.fmean, by_seed, name) for name in SCORES]
        deviation = _over_clients(statistics.stdev, by_seed, "accuracy")
        table.append([label, *means, deviation, " / ".join(PUBLISHED.get(label, ()))])
    text = (
        f"After {ROUNDS} rounds. The deviation among clients is that of accuracy. The paper does "
        "not say whether its AUC is from scores or from labels."
    )
    return Section("means", "Means over the five clients", text, None, table)


def _clients(scores: Mapping[str, Sequence[list[Scores]]]) -> Section:
    figure, axes = panels(1, len(SCORES), share_y=True)
    table = [["", *SCORES.values()]]
    styles = product(("o-", "x--"), (GREY, ORANGE, BLUE))
    for (label, by_seed), (style, colour) in zip(scores.items(), styles, strict=True):
        clients = list(zip(*by_seed, strict=True))
        for panel, (name, title) in zip(axes, SCORES.items(), strict=True):
            means = [statistics.fmean(each[name] or 0.0 for each in seeds) for seeds in clients]
            numbers = range(1, len(clients) + 1)
            panel.plot(numbers, means, style, color=colour, label=label, lw=1, markersize=4)
            panel.set(title=title, xlabel="client", xticks=numbers)
        for number, seeds in enumerate(clients, 1):
            spreads = (spread(each[name] for each in seeds) for name in SCORES)
            table.append([f"{label}: client {number}", *spreads])
    add_legend(figure)
    text = "Client 1 is the largest and mostly gamma; client 5 is the smallest and mostly hadron."
    return Section("clients", "Client by client", text, figure, table)


def _step_sizes(study: _Study) -> Section:
    runs = {f"FedSGD, step {step}": study.of(f"fedsgd {step} size") for step in STEP_SIZES}
    table = [["", "training loss above its minimum", "test accuracy, all rows", "test AUC"]]
    for label, results in (runs | {"FedND": study.of("fednd size")}).items():
        names = ("violation", "accuracy", "auc")
        table.append([label, *(spread(each.metrics[name] for each in results) for name in names)])
    text = f"After {ROUNDS} rounds, weighted by size."
    return Section("step-sizes", "What the step size does to FedSGD", text, None, table)


def _race(study: _Study, preset: FedNdPreset) -> Section:
    methods = {
        "FedSGD": (study.of(f"fedsgd {UNTUNED_STEP_SIZE} long"), GREY),
        "FedSGD tuned": (study.tuned("long"), ORANGE),
        "FedND": (study.of("fednd long"), BLUE),
        "newton": (study.of("newton long"), GREEN),
    }
    pooled = [
        result.summary["baselines"]["pooled training rows"]["accuracy"]
        for result in study.of("newton long")
    ]
    figure, (loss, accuracy) = panels(1, 2)
    targets = [f"loss within {target}" for target in LOSS_TARGETS]
    table = [["", *targets, f"accuracy within {ACCURACY_MARGIN}", "last loss", "last accuracy"]]
    for label, (results, colour) in methods.items():
        for history, level in zip((result.history for result in results), pooled, strict=True):
            rounds = [line["round"] for line in history]
            excess = [max(line["violation"] or 0, LEAST_PLOTTED_LOSS) for line in history]
            loss.plot(rounds, excess, color=colour, label=label, lw=1)
            accuracy.plot(rounds, [line["accuracy"] - level for line in history], colour, lw=1)
        firsts = [[_first(r, "violation", -math.inf, t) for r in results] for t in LOSS_TARGETS]
        bars = (level - ACCURACY_MARGIN for level in pooled)
        firsts.append([_first(r, "accuracy", bar, 1) for r, bar in zip(results, bars, strict=True)])
        lasts = (spread(r.metrics[name] for r in results) for name in ("violation", "accuracy"))
        table.append([label, *map(_rounds, firsts), *lasts])
    loss.set(xscale="log", yscale="log", xlabel="round", ylabel="training loss above minimum")
    accuracy.set(xscale="log", xlabel="round", ylabel="test accuracy − pooled model's")
    add_legend(figure)
    text = (
        f"Weighted by size, for up to {preset.long_rounds} rounds, with a line for each seed. "
        f"Targets are set by the model of the pooled rows, whose accuracy is {spread(pooled)}. "
        "`newton` is robfed's default here; its rounds take several exchanges, the others' one."
    )
    return Section("rounds", "Rounds to a target", text, figure, table)


def _first(result: Result, metric: str, low: float, high: float) -> int | None:
    lines = (line for line in result.history if line[metric] is not None)
    return next((line["round"] for line in lines if low <= line[metric] <= high), None)


def _rounds(firsts: list[int | None]) -> str:
    reached = [first for first in firsts if first is not None]
    if not reached:
        return "never"
    span = str(reached[0]) if len(set(reached)) == 1 else f"{min(reached)} to {max(reached)}"
    missed = len(firsts) - len(reached)
    return f"{span}; never in {missed} of {len(firsts)}" if missed else span
