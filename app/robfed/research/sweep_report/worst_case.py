"""The worst of the varied attacks for each setting of the other keys, as a table and a heat map."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from robfed.research.page import GREY, Section, plain
from robfed.research.sweep import LOWER_IS_BETTER, Trial, spread
from robfed.research.sweep_report.cells import grouped, split_keys

MAX_SIDE = 30
WORST = "worst case"


@dataclass(frozen=True)
class CellScore:
    """A metric's mean over seeds. If one seed has no value, the mean is NaN and `text` says why."""

    mean: float
    text: str
    harm: float

    @classmethod
    def of(cls, trials: Sequence[Trial], metric: str) -> "CellScore":
        """Returns the score of a cell's trials.

        An attack that brings one run down has done its worst, whatever the other seeds say.
        """
        if any(trial.completed.error for trial in trials):
            return cls(math.nan, "failed", math.inf)
        if not any(metric in trial.figures for trial in trials):  # as with no back door to score
            return cls(math.nan, "-", -math.inf)
        values = [value for trial in trials if (value := trial.figures.get(metric)) is not None]
        if len(values) < len(trials):
            return cls(math.nan, "undefined", math.inf)
        mean = fmean(values)
        return cls(mean, spread(values), mean if metric in LOWER_IS_BETTER else -mean)


def worst_case(trials: Sequence[Trial], metric: str) -> Section | None:
    """Returns the section on the worst attack, or None unless the attack is varied."""
    attack_keys, keys = split_keys(trials)
    if not attack_keys:
        return None

    def scores(group: Sequence[Trial]) -> dict[str, CellScore]:
        return {
            name: CellScore.of(runs, metric) for name, runs in grouped(group, attack_keys).items()
        }

    def worst(group: Sequence[Trial]) -> tuple[str, CellScore]:
        return max(scores(group).items(), key=lambda item: item[1].harm)

    settings = {name or "all runs": group for name, group in grouped(trials, keys).items()}
    table = [["setting", WORST, "under", *scores(trials)]]
    for name, group in settings.items():
        attack, score = worst(group)
        table.append([name, score.text, attack, *(each.text for each in scores(group).values())])
    if len(keys) > 1:
        title = f"{metric} under the worst attack"
        grid = {
            row: {column: worst(cell)[1] for column, cell in grouped(group, keys[1:]).items()}
            for row, group in grouped(trials, keys[:1]).items()
        }
    else:
        title = metric
        grid = {row: scores(group) | {WORST: worst(group)[1]} for row, group in settings.items()}
    extreme = "highest" if metric in LOWER_IS_BETTER else "lowest"
    text = (
        f"The worst attack is the one with the {extreme} final {metric}, in the mean over seeds, "
        "or one under which a run failed or its score is undefined."
    )
    figure = _heat_map(grid, title, reverse=metric in LOWER_IS_BETTER)
    return Section("worst-case", f"Worst case over attacks: {metric}", text, figure, table)


def _heat_map(
    grid: Mapping[str, Mapping[str, CellScore]], title: str, *, reverse: bool
) -> Figure | None:
    """Draws the scores as a heat map in which lighter is better, or returns None if too large."""
    rows, columns = list(grid), list(next(iter(grid.values())))
    if max(len(rows), len(columns)) > MAX_SIDE:
        return None
    widest, longest = max(map(len, rows)), max(map(len, columns))
    is_slanted = longest > 10
    width = 1.6 + 0.9 * len(columns) + 0.08 * max(widest, longest * is_slanted)
    figure = Figure(
        (width, 1 + 0.45 * len(rows) + 0.04 * longest * is_slanted), layout="constrained"
    )
    panel = figure.subplots()
    means = np.array([[score.mean for score in row.values()] for row in grid.values()])
    colours = colormaps["viridis_r" if reverse else "viridis"].with_extremes(bad=GREY)
    mesh = panel.pcolormesh(means, cmap=colours, edgecolors="white")
    figure.colorbar(mesh)
    for down, row in enumerate(grid.values()):
        for across, score in enumerate(row.values()):
            ink = "white" if mesh.to_rgba(np.array(score.mean))[1] < 0.6 else "black"
            text = score.text.partition(" ±")[0]
            panel.text(across + 0.5, down + 0.5, text, ha="center", va="center", color=ink)
    panel.set_xticks(np.arange(len(columns)) + 0.5, list(map(plain, columns)))
    for label in panel.get_xticklabels() if is_slanted else ():
        label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    panel.set_yticks(np.arange(len(rows)) + 0.5, list(map(plain, rows)))
    panel.set(title=plain(title), frame_on=False)
    panel.tick_params(length=0)
    panel.invert_yaxis()
    return figure
