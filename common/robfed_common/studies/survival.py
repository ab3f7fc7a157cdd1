"""A site's share of the Kaplan–Meier curves and of the log-rank test."""

import math
from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.schema import NumberColumn
from robfed_common.studies.suppression import microaggregated

STEPS = 100


def default_times(time: NumberColumn) -> Vector:
    """Returns at most 100 round steps, up to four deviations past the mean time."""
    end = abs(time.mean) + 4 * time.deviation
    power = 10.0 ** math.floor(math.log10(end / STEPS))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * STEPS >= end)
    return np.array([float(f"{step * at:.6g}") for at in range(math.ceil(end / step) + 1)])


def refined(times: Vector) -> Vector:
    """Adds steps between the times. A row is at risk to the end of the step in which it left."""
    return np.union1d(times, np.linspace(0, times[-1], STEPS + 1))


def survival_cells(
    times: Vector, is_event: Any, groups: Indices, is_hidden: Any, grid: Vector, min_count: int
) -> Vector:
    """(groups, 2, grid) censored rows and events, the log-rank's sums, and the groups withheld.

    Times are rounded up to the grid. Rows that outlast it are censored at its end.
    """
    counts = np.zeros((count := len(is_hidden), 2, len(grid)))
    for group in np.flatnonzero(~is_hidden):
        for kind in (0, 1):
            own = times[(groups == group) & (is_event == kind)]
            places = grid.searchsorted(microaggregated(own, min_count))
            tally = np.bincount(places, minlength=len(grid) + 1)
            counts[group, kind] += tally[:-1]
            counts[group, 0, -1] += tally[-1]
    kept = ~is_hidden[groups]
    excess, variance = _log_rank(times[kept], is_event[kept], groups[kept], count)
    return np.concatenate([counts.ravel(), excess, variance.ravel(), is_hidden])


def split_survival_cells(cells: Vector, groups: int) -> tuple[Matrix, Vector, Matrix, Vector]:
    rest = groups * (groups + 2)
    excess, variance, hidden = np.split(cells[-rest:], [groups, rest - groups])
    return cells[:-rest].reshape(groups, 2, -1), excess, variance.reshape(groups, -1), hidden


def _log_rank(times: Vector, is_event: Any, groups: Indices, count: int) -> tuple[Vector, Matrix]:
    """Returns observed less expected events, and their covariance, from the exact times."""
    moments, events = np.unique(times[is_event], return_counts=True)
    own = (np.sort(times[groups == group]) for group in range(count))
    at_risk = np.array([len(each) - each.searchsorted(moments) for each in own], float)
    everyone = at_risk.sum(axis=0)
    shares, spread = at_risk / everyone, events * (everyone - events) / (everyone - 1).clip(1)
    excess = np.bincount(groups[is_event], minlength=count) - shares @ events
    return excess, np.diag(shares @ spread) - shares * spread @ shares.T
