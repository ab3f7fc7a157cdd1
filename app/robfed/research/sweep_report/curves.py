"""Each cell's metric by round or by exchange, as a mean and a band over seeds."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robfed.research.page import add_legend, panels, plain
from robfed.research.sweep import Trial
from robfed.research.sweep_report.cells import grouped, split_keys
from robfed_common.arrays import Vector

COLOURS, MAX_PANELS, COLUMNS = 10, 24, 3
MAX_POINTS = 500
LEGEND_WIDTH = 14  # characters to the inch

_LOGARITHMIC = ("grad_norm_sq", "violation")


def curves(trials: Sequence[Trial], metric: str, by: str = "round") -> Figure | None:
    """Draws a panel for each attack, split by further keys until its lines can be told apart.

    `by` is the key of metrics.jsonl that runs across.
    Returns None if there is nothing to draw, or too much.
    """
    outer, inner = split_keys(trials)
    if not inner:
        outer, inner = [], outer
    # The last key stays whole if a second, dashed line of each colour is enough.
    while len(lines := grouped(trials, inner)) > COLOURS * (2 if len(inner) == 1 else 1):
        outer.append(inner.pop())
    groups = grouped(trials, outer)
    if len(groups) > MAX_PANELS:
        return None
    columns = 2 if len(groups) == 4 else min(len(groups), COLUMNS)
    figure, axes = panels(math.ceil(len(groups) / columns), columns)
    for panel in axes[1 : len(groups)]:
        panel.sharey(axes[0])
    for panel, (title, members) in zip(axes, groups.items(), strict=False):
        for place, (name, line) in enumerate(lines.items()):
            if found := band([trial for trial in line if trial in members], metric, by):
                rounds, mean, deviation = found
                colour = colormaps["tab10"](place % COLOURS)
                style = "." * (len(rounds) == 1) + ("-" if place < COLOURS else "--")
                panel.plot(rounds, mean, style, color=colour, label=plain(name))
                low, high = mean - deviation, mean + deviation
                panel.fill_between(rounds, low, high, color=colour, alpha=0.2, linewidth=0)
        panel.set_title(plain(title), fontsize=10, wrap=True)
        panel.set(xlabel=by, ylabel=plain(metric))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    if not any(panel.lines for panel in axes):
        return None
    for panel in axes[len(groups) :]:
        panel.remove()
    axes[0].set_yscale("log" if metric in _LOGARITHMIC else "linear")
    if inner:
        figure.set_figwidth(max(figure.get_figwidth(), 6))
        across = max(int(LEGEND_WIDTH * figure.get_figwidth()) // (max(map(len, lines)) + 9), 1)
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(lines) / across))
        add_legend(figure, across)
    return figure


def band(
    trials: Sequence[Trial], metric: str, by: str = "round"
) -> tuple[Vector, Vector, Vector] | None:
    """Returns the rounds or exchanges, and the metric's mean and sample deviation in each.

    A run that has ended keeps its last value.
    """
    histories = (trial.completed.result.history for trial in trials if not trial.completed.error)
    # An undefined score becomes NaN, which leaves a gap.
    runs = [
        np.array(points, float).T
        for history in histories
        if (points := [(line[by], line[metric]) for line in history if metric in line])
    ]
    if not runs:
        return None
    rounds = np.unique(np.concatenate([run[0] for run in runs]))
    rounds = rounds[rounds >= max(run[0, 0] for run in runs)]
    rounds = rounds[:: -math.ceil(len(rounds) / MAX_POINTS)][::-1]
    values = np.array([scores[at.searchsorted(rounds, "right") - 1] for at, scores in runs])
    return rounds, values.mean(axis=0), values.std(axis=0, ddof=int(len(runs) > 1))
