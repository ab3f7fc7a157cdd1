"""Agrees on quantiles of each column, and draws each round's edges from them.

The quantiles come from histograms on grids that grow finer where the rows lie.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_common.trees.bins import BEYOND, GRID_PASSES, GRID_POINTS

# Takes (columns, points). Returns the sites' weights and (sites, columns, points + 2) shares.
Ask: TypeAlias = Callable[[Matrix], tuple[Vector, Matrix]]

QUANTILES = 255


def agree_on_quantiles(ask: Ask, columns: int) -> Matrix:
    """Returns (columns, `QUANTILES`) rising values. They are `BEYOND` in a column with no cut.

    The first grid has the powers of 2, so no site's word sets a range.
    """
    half = np.minimum(2.0 ** (np.arange(GRID_POINTS // 2) - 126), BEYOND)
    grids = np.tile(np.concatenate([-half[::-1], [0], half]).astype(np.float32), (columns, 1))
    demands = _demands(*ask(grids))
    for _ in range(GRID_PASSES - 1):
        grids = np.array(list(map(_refined, grids, demands)), np.float32)
        demands = _demands(*ask(grids))
    return np.array(list(map(_quantiles, grids, demands)), np.float32)


def draw_edges(quantiles: Matrix, bins: int, random: np.random.Generator) -> Matrix:
    """Returns (columns, bins − 1) rising edges, padded with `BEYOND`.

    They lie at even steps from a random start, unless a column has few enough values for a bin
    each. A few wide bins hold enough of a small site's rows, and many rounds find every threshold.
    """
    edges = np.full((len(quantiles), bins - 1), BEYOND)
    starts = random.random((len(quantiles), 1))
    places = ((np.arange(bins - 1) + starts) * QUANTILES / (bins - 1)).astype(int)
    for own, values, drawn in zip(edges, quantiles, places, strict=True):
        if len(distinct := np.unique(values)) >= bins:
            distinct = np.unique(values[drawn])
        own[: len(distinct)] = distinct
    return edges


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


def _quantiles(grid: Vector, demands: Vector) -> Vector:
    """Returns values with equal demand between them, each midway between two used intervals."""
    if len(used := np.flatnonzero(demands)) < 2:
        return np.full(QUANTILES, BEYOND)
    reached = demands[used].cumsum() / demands.sum()
    wanted = (np.arange(QUANTILES) + 0.5) / QUANTILES
    cuts = np.interp(wanted, reached[:-1], range(len(used) - 1)).round().astype(int)
    return np.asarray((grid[used[cuts] + 1].astype(float) + grid[used[cuts + 1]]) / 2)
