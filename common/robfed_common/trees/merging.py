"""Keeps sums over a few rows out of a site's replies, and moves the totals of no column or node."""

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.trees.bins import BinLayout


def rounded_sides(
    children: Indices, weights: Vector, min_count: int, random: np.random.Generator
) -> Indices:
    """Moves rows, so that no split parts a few of them from the others in their node.

    Dropping those few would not do: they would be the parent's sums less the other child's. So
    their side is emptied or else filled up to `min_count`, at odds that keep its expected count.
    If it were always emptied, no tree would ever hear of the rows that are unusual at their site.

    `children` are the rows' places after the split, and `weights` is 1 for each row that counts.
    """
    if min_count == 1:
        return children
    places = children.flatten()
    counts = np.bincount(places, weights, (places.max() | 1) + 1).reshape(-1, 2)
    fewer, whole = counts.min(axis=1), counts.sum(axis=1)
    if not (is_small := (fewer > 0) & (fewer < min_count)).any():
        return children
    filled = np.where(whole < 2 * min_count, whole, min_count)
    sizes = np.where(random.random(len(counts)) * filled < fewer, filled, 0)
    rows = np.flatnonzero(is_small.take(places >> 1) & (weights > 0))
    nodes, sides = np.divmod(places[rows], 2)
    smaller = counts.argmin(axis=1)[nodes]
    # Node by node, the smaller side's own rows come first, and then the others in a random order.
    order = np.argsort(2 * nodes + (sides != smaller) + random.random(len(rows)))
    rows, nodes, smaller = rows[order], nodes[order], smaller[order]
    ranks = np.arange(len(rows)) - nodes.searchsorted(nodes)
    places[rows] = 2 * nodes + np.where(ranks < sizes[nodes], smaller, 1 - smaller)
    return places.reshape(children.shape)


def without_small_bins(sums: Matrix, layout: BinLayout, min_count: int) -> Matrix:
    """Merges bins until each holds no rows, or at least `min_count`.

    `sums` is (statistics, nodes, bins), and the last statistic counts the rows. A rare category
    counts as missing. Other bins merge with their neighbours, into the bin of their middle row.
    """
    is_small = (sums[-1] > 0) & (sums[-1] < min_count)
    if not is_small.any():
        return sums
    if (is_rare := is_small & layout.is_category[layout.owners]).any():
        rare = sums * is_rare
        sums = sums - rare
        sums[..., layout.missing] += np.add.reduceat(rare, layout.starts, axis=-1)

    flat = sums.reshape(len(sums), -1)
    used = np.flatnonzero(flat[-1] > 0)
    nodes, bins = np.divmod(used, layout.size)
    histograms = nodes * len(layout.sizes) + layout.owners.take(bins)
    held = flat.take(used, axis=1)
    rows = held[-1].astype(np.intp).cumsum()
    lasts = _last_bins(rows, histograms, min_count)
    totals = np.add.reduceat(held, np.concatenate(([0], lasts[:-1] + 1)), axis=1)
    middles = rows.searchsorted(rows[lasts] - totals[-1].astype(np.intp) // 2)
    merged = np.zeros(flat.shape)
    merged[:, used[middles]] = totals * (totals[-1] >= min_count)
    return merged.reshape(sums.shape)


def _last_bins(rows: Indices, histograms: Indices, min_count: int) -> Indices:
    """Returns the last bin of each group, given the running count of rows and each bin's histogram.

    A group may end where the count passes a multiple of `min_count`, if that leaves enough rows on
    both sides. Unlike a greedy walk along the bins, this takes no loop.
    """
    is_end = np.concatenate((histograms[1:] != histograms[:-1], [True]))
    (candidates,) = (is_end | (_steps(rows // min_count) > 0)).nonzero()
    is_end, rows = is_end[candidates], rows[candidates]
    ahead = rows[is_end][is_end.cumsum() - is_end] - rows
    return candidates.compress(is_end | (np.minimum(_steps(rows), ahead) >= min_count))


def _steps(running: Indices) -> Indices:
    """Undoes a running sum."""
    steps = running.copy()
    steps[1:] -= running[:-1]
    return steps
