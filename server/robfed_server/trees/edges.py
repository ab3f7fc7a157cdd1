"""Agrees on the edges of the bins, from histograms on grids that grow finer where the rows lie."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_common.trees.bins import BEYOND, GRID_PASSES, GRID_POINTS

# Takes (columns, points). Returns the sites' weights and (sites, columns, points + 2) shares.
Ask: TypeAlias = Callable[[Matrix], tuple[Vector, Matrix]]


def agree_on_edges(ask: Ask, columns: int, bins: int) -> Matrix:
    """Returns (columns, bins − 1) rising edges, padded with `BEYOND`.

    The first grid has the powers of 2, so no site's word sets a range.
    """
    half = np.minimum(2.0 ** (np.arange(GRID_POINTS // 2) - 126), BEYOND)
    grids = np.tile(np.concatenate([-half[::-1], [0], half]).astype(np.float32), (columns, 1))
    demands = _demands(*ask(grids))
    for _ in range(GRID_PASSES - 1):
        grids = np.array(list(map(_refined, grids, demands)), np.float32)
        demands = _demands(*ask(grids))
    return np.array([_edges(*column, bins) for column in zip(grids, demands, strict=True)], "f4")


def _demands(weights: Vector, shares: Matrix) -> Matrix:
    """Returns how much each interval between two points calls for bins, as (columns, points − 1).

    A site's demand is the root of its share, so a value that most rows have, such as 0, leaves bins
    for the rest. Each site's demands add up to its weight, and so liars can waste no more of the
    bins than their weight in the federation.
    """
    roots = np.sqrt(shares[..., 1:-2])
    return np.tensordot(weights, ratio(roots, roots.sum(axis=-1, keepdims=True)), 1)


def _refined(grid: Vector, demands: Vector) -> Vector:
    """Returns a grid that divides each interval in proportion to its demand."""
    if not len(used := np.flatnonzero(demands)):
        return grid
    reached = np.append(0, demands[used].cumsum())
    positions = np.interp(np.linspace(0, reached[-1], len(grid)), reached, range(len(reached)))
    places = np.minimum(positions.astype(int), len(used) - 1)
    low, high = grid[used[places]].astype(float), grid[used[places] + 1]
    return np.sort(low + (positions - places) * (high - low))


def _edges(grid: Vector, demands: Vector, bins: int) -> Vector:
    """Returns edges with about equal demand between them, each midway between used intervals."""
    used = np.flatnonzero(demands)
    cuts = np.arange(len(used) - 1)
    if len(used) > bins:
        reached = demands[used].cumsum() / demands.sum()
        nearest = np.interp(np.arange(1, bins) / bins, reached[:-1], cuts).round()
        cuts = nearest.astype(int)
    edges = np.unique(
        ((grid[used[cuts] + 1].astype(float) + grid[used[cuts + 1]]) / 2).astype("f4")
    )
    return np.pad(edges, (0, bins - 1 - len(edges)), constant_values=BEYOND)
