"""Figures 1 to 7 of Maralappanavar and Bharath (TMLR, 2025), and three that the paper lacks."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes

from robfed.config.loading import load_config
from robfed.research.page import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Page,
    Section,
    add_legend,
    panels,
)
from robfed.research.papers import rob_fedbob_runs as plan
from robfed.research.runner import CompletedRun, run_all
from robfed.research.sweep import spread
from robfed.results import Result, open_model
from robfed.simulation.dataset import build_dataset
from robfed.simulation.downloads import fetch_all
from robfed.simulation.roles import Roles
from robfed_common.arrays import Vector
from robfed_common.training.settings import TrainingTask

CompletedRuns = Mapping[str, CompletedRun]

MEASURES = {"grad_norm_sq": "‖∇h‖²", "violation": "violation"}
_SCORES = {
    "accuracy": "test accuracy",
    "noise_auc": "wrong labels, AUC",
    "noise_f1": "wrong labels, F1",
}
_CALM = {"plain mean": "no attackers, plain mean", "no attack": "no attackers"}


def reproduce(
    out: Path, *, quick: bool, jobs: int | None, cluster: str | None = None
) -> tuple[Page, CompletedRuns]:
    """Runs the paper's experiments, and returns their page and their runs."""
    fetch_all("mnist", "20news")
    preset = plan.QUICK if quick else plan.FULL
    completed_runs = run_all(plan.runs(preset), out, jobs=jobs, cluster=cluster)
    return present(completed_runs, preset), completed_runs


def present(completed_runs: CompletedRuns, preset: plan.FedBobPreset) -> Page:
    sections = [
        _attacks(
            completed_runs,
            "cleaning",
            plan.CLEANING_ATTACKS,
            "Figures 1 and 2: attackers against label cleaning",
            "The paper finds that both measures level off, and the higher the more attackers.",
        ),
        _attacks(
            completed_runs,
            "regularization",
            plan.REGULARIZATION_ATTACKS,
            "Figures 3 and 4: attackers against learned regularisation",
            "The same claim, on 20 Newsgroups. The coefficients are shared and aggregated.",
        ),
        _setting(
            "penalty",
            {f"λ = {penalty}": completed_runs[f"penalty {penalty}"] for penalty in plan.PENALTIES},
            "Figure 5: the penalty λ",
            "3 attackers flip bits. The paper finds that a larger λ gives a larger gradient and a "
            "smaller violation. The steps of x and y are divided by (1 + λ) / 2.",
        ),
        _setting(
            "inner-steps",
            {f"T = {steps}": completed_runs[f"inner steps {steps}"] for steps in plan.INNER_STEPS},
            "Figure 6: the number of inner steps T",
            "3 attackers flip labels. A round costs T + 1 exchanges.",
        ),
        _heterogeneity(completed_runs),
        _second_order(completed_runs),
        _shared(completed_runs),
        _attacks(
            completed_runs,
            "mlp",
            plan.MLP_ATTACKS,
            "A lower level that is not convex",
            f"Label cleaning with {preset.hidden} tanh units. The paper's theory allows such a "
            "model, and its experiments use none. The minimum of g is a local one here.",
        ),
    ]
    return Page("Rob-FedBOB", _paragraphs(preset), sections)


def running_mean(rounds: Vector, values: Vector) -> Vector:
    """Returns the mean over rounds 1 to r, for every r.

    Gaps are filled by a line on log-log axes.
    """
    every = np.arange(1, rounds[-1] + 1)
    filled = np.exp(np.interp(np.log(every), np.log(rounds), np.log(values.clip(1e-300))))
    return np.asarray(filled.cumsum() / every)


def _paragraphs(preset: plan.FedBobPreset) -> list[str]:
    size = "This is the quick version, too short to judge any claim. " * (preset == plan.QUICK)
    return [
        f"{size}{plan.CLIENTS} clients in one process, one seed, {preset.rounds} rounds where the "
        f"paper has 1,000. Label cleaning has {preset.images:,} MNIST training rows, half of them "
        f"mislabelled. Learned regularisation has {preset.messages:,} training messages, hashed to "
        f"{preset.hash_features:,} features. Each has as many validation rows again, and each "
        "client draws its class mix from a Dirichlet distribution with concentration 1.",
        "The rule is the paper's: bucketing, then the geometric median. The paper states no bucket "
        "size or attack strength. Ours are buckets of 2, ε = 0.1 for IPM and, for ALIE, the z of "
        "its authors' formula; both attacks are then mild. The rule is sound only while most "
        "buckets are clean, which 4 or more attackers among 16 can undo. Those runs opt in with "
        "defense.allow_breakdown, and are marked †.",
        "The measures are computed centrally over the honest clients, in round 1 and every "
        f"{preset.measure_every} rounds. Dots are those values. Lines are the running means that "
        "the paper plots, with the rounds in between interpolated. Row weights stay on their "
        "clients except where marked as shared. Every run's settings are in its folder in runs/.",
    ]


def _attacks(
    completed_runs: CompletedRuns,
    task: str,
    attacks: Mapping[str, tuple[int, int]],
    title: str,
    text: str,
) -> Section:
    rows, columns = (2, len(attacks)) if len(attacks) > 1 else (1, 2)
    figure, axes = panels(rows, columns, share_y=rows > 1)
    runs = {label: completed_runs[f"{task} {case}"] for case, label in _CALM.items()}
    calm = list(zip(runs.items(), (GREY, BLACK), strict=True))
    for column, (attack, counts) in enumerate(attacks.items()):
        pair = axes[column :: len(attacks)]
        pair[0].set_title(attack)
        for (label, completed), colour in calm:
            _draw_measures(pair, completed, label, colour)
        for count in counts:
            label, completed = _attackers(count), completed_runs[f"{task} {attack} {count}"]
            _draw_measures(pair, completed, label, {2: GREEN, 3: BLUE}.get(count, RED))
            runs[f"{attack}, {label}"] = completed
    for panel in axes if rows > 1 else ():
        panel.label_outer()
    add_legend(figure, columns=5 if rows > 1 else 4)
    return Section(task, title, text, figure, _measure_table(runs))


def _setting(name: str, runs: CompletedRuns, title: str, text: str) -> Section:
    figure, axes = panels(1, 2)
    for (label, completed), colour in zip(runs.items(), (BLUE, ORANGE, RED), strict=False):
        _draw_measures(axes, completed, label, colour)
    add_legend(figure)
    return Section(name, title, text, figure, _measure_table(runs))


def _heterogeneity(completed_runs: CompletedRuns) -> Section:
    figure, axes = panels(2, len(plan.HETEROGENEITY_CASES), share_y=True)
    runs = {}
    for column, case in enumerate(plan.HETEROGENEITY_CASES):
        pair, title = axes[column :: len(axes) // 2], _case_label(case)
        pair[0].set_title(title)
        for name, colour in zip(plan.PARTITIONS, (BLUE, ORANGE, RED), strict=True):
            runs[f"{title}, {name}"] = completed = completed_runs[f"heterogeneity {name} {case}"]
            _draw_measures(pair, completed, name, colour)
    for panel in axes:
        panel.label_outer()
    add_legend(figure)
    table = _measure_table(runs)
    table[0] += ["ζ², upper", "ζ², lower"]
    for row, run in zip(table[1:], runs.values(), strict=True):
        row += ["failed"] * 2 if run.error else [f"{z:.3g}" for z in heterogeneity(run.result)]
    text = (
        "The theorems' floors grow with the share of attackers times the heterogeneity ζ², which "
        "the paper never varies. Each client draws its class mix from a Dirichlet distribution "
        "with concentration α, and runs have half the rounds. ζ² is the mean squared distance of "
        "an honest client's gradient from the honest mean, at the initial model."
    )
    return Section("heterogeneity", "Heterogeneity", text, figure, table)


def heterogeneity(result: Result) -> tuple[float, float]:
    """Returns ζ² of the upper and of the lower level (Assumption 3).

    It is measured on the gradients in the model, at the initial point.
    """
    config = load_config(result.folder / "config.toml")
    schema = open_model(result.folder, None, {})[0].agreed
    problem, dtype = (
        cast(TrainingTask, config.task).problem(schema, config.seed),
        np.dtype(config.task.dtype),
    )
    model, gradients = problem.initial_model(), []
    for shard in build_dataset(config, Roles.of(config.clients, config.seed)).shards.values():
        train, validation = (
            schema.encode(rows, dtype) for rows in (shard.train, shard.validation) if rows
        )
        outer = problem.initial_outer(len(train))
        levels = problem.upper(outer, model, validation), problem.lower(outer, model, train)
        gradients.append([level.model_gradient for level in levels])
    upper, lower = np.var(gradients, axis=0).sum(axis=1).tolist()
    return upper, lower


def _second_order(completed_runs: CompletedRuns) -> Section:
    figure, (by_exchanges, by_time) = panels(1, 2, share_y=True)
    table = [["method", "exchanges", "CPU seconds", *_SCORES.values()]]
    baselines: dict[str, dict[str, float]] = {}
    for kind, colour in (("rob-fedbob", BLUE), ("implicit", ORANGE)):
        for step_size, dashes in zip(plan.OUTER_STEP_SIZES, (":", "-", "--"), strict=True):
            label, completed = f"{kind}, β = {step_size}", completed_runs[f"{kind} {step_size}"]
            if completed.error:
                table.append([label, "", "", *_scores(completed)])
                continue
            result = completed.result
            rounds, accuracy = _curve(result, "accuracy")
            exchanges = [result.history[int(number) - 1]["exchanges"] for number in rounds]
            seconds = rounds * (result.summary["cpu_seconds_per_round"] or np.nan)
            by_exchanges.plot(exchanges, accuracy, dashes, color=colour, label=label)
            by_time.plot(seconds, accuracy, dashes, color=colour)
            table.append([label, str(exchanges[-1]), f"{seconds[-1]:.1f}", *_scores(completed)])
            baselines |= result.summary.get("baselines", {})
    for rows, colour in (
        ("validation rows only", GREEN),
        ("correctly labelled training rows", GREY),
    ):
        if rows in baselines:
            for panel in (by_exchanges, by_time):
                panel.axhline(baselines[rows]["accuracy"], color=colour, linewidth=1, label=rows)
            scores = (spread([baselines[rows].get(name)]) for name in _SCORES)
            table.append([f"central, {rows}", "", "", *scores])
    by_exchanges.set(xlabel="exchanges", ylabel="test accuracy")
    by_time.set(xlabel="CPU seconds, all clients together")
    add_legend(figure, columns=3)
    text = (
        "3 attackers flip bits. The paper compares with BILANTINE; `implicit` is our own "
        "Hessian-based method under the same rule. Each has three step sizes β for x. Rob-FedBOB's "
        "model also trains on the clean validation rows, and that of `implicit` does not."
    )
    return Section("second-order", "Figure 7: against a second-order method", text, figure, table)


def _shared(completed_runs: CompletedRuns) -> Section:
    forms = {"private": "cleaning", "shared": "shared"}
    table = [["attack", *(f"{form}: {score}" for form in forms for score in _SCORES.values())]]
    for case in plan.SHARED_CASES:
        pair = (completed_runs[f"{prefix} {case}"] for prefix in forms.values())
        scores = (score for completed in pair for score in _scores(completed))
        table.append([_case_label(case), *scores])
    text = (
        "Algorithm 1 to the letter aggregates the gradient of every row's weight, so any client "
        "has a say in any other's. By default robfed keeps each weight on its own client."
    )
    return Section("shared", "Row weights, private or shared", text, None, table)


def _case_label(case: str) -> str:
    attack, _, count = case.rpartition(" ")
    return _CALM.get(case) or f"{attack}, {_attackers(int(count))}"


def _attackers(count: int) -> str:
    return f"{count} attackers{' †' if plan.breaks_bucketing(count) else ''}"


def _curve(result: Result, metric: str) -> tuple[Vector, Vector]:
    lines = [line for line in result.history if line.get(metric) is not None]
    return np.array([line["round"] for line in lines]), np.array([line[metric] for line in lines])


def _draw_measures(axes: list[Axes], completed: CompletedRun, label: str, colour: str) -> None:
    for panel, (metric, title) in zip(axes, MEASURES.items(), strict=True):
        panel.set(xlabel="round", ylabel=title, yscale="log")
        if completed.error:
            continue
        rounds, values = _curve(completed.result, metric)
        if len(rounds):
            means = running_mean(rounds, values)
            panel.plot(np.arange(len(means)) + 1, means, color=colour, label=label)
            panel.plot(rounds, values, ".", color=colour, markersize=4, alpha=0.7)


def _measure_table(runs: CompletedRuns) -> list[list[str]]:
    headings = [f"{title}, {kind}" for title in MEASURES.values() for kind in ("mean", "last")]
    table = [["run", *headings, *_SCORES.values()]]
    for label, completed in runs.items():
        if completed.error:
            table.append([label, *["failed"] * (len(table[0]) - 1)])
            continue
        figures = []
        for metric in MEASURES:
            rounds, values = _curve(completed.result, metric)
            figures.append(running_mean(rounds, values)[-1] if len(rounds) else None)
            figures.append(completed.result.metrics[metric])
        shown = ("-" if figure is None else f"{figure:.3g}" for figure in figures)
        table.append([label, *shown, *_scores(completed)])
    filled = (column for column in zip(*table, strict=True) if set(column[1:]) != {"-"})
    return [list(row) for row in zip(*filled, strict=True)]


def _scores(completed: CompletedRun) -> list[str]:
    return [
        "failed" if completed.error else spread([completed.result.metrics.get(name)])
        for name in _SCORES
    ]
