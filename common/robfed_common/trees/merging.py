"""Keeps sums over a few rows out of a site's replies, and moves the totals of no column or node."""

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.trees.bins import BinLayout


def kept_together(children: Indices, weights: Vector, min_count: int) -> Indices:
    """Sends all of a node's rows one way, where a split would part a few from the others.

    Dropping those few would not do: they would be the parent's sums less the other child's.
    `children` are the rows' places after the split, and `weights` is 1 for each row that counts.
    """
    if min_count == 1:
        return children
    counts = np.bincount(children.ravel(), weights, (children.max() | 1) + 1).reshape(-1, 2)
    fewer = counts.min(axis=1)
    if not (is_small := (fewer > 0) & (fewer < min_count)).any():
        return children
    targets = np.arange(counts.size).reshape(-1, 2)
    # A tie must not always go the same way, so the choice alternates from node to node.
    leaning = counts[:, 1] - counts[:, 0] + np.arange(len(counts)) % 2
    targets[is_small] = (targets[:, 0] + (leaning > 0))[is_small, None]
    return targets.take(children)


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
    totals = np.add.reduceat(held, np.append(0, lasts[:-1] + 1), axis=1)
    middles = rows.searchsorted(rows[lasts] - totals[-1].astype(np.intp) // 2)
    merged = np.zeros_like(flat)
    merged[:, used[middles]] = totals * (totals[-1] >= min_count)
    return merged.reshape(sums.shape)


def _last_bins(rows: Indices, histograms: Indices, min_count: int) -> Indices:
    """Returns the last bin of each group, given the running count of rows and each bin's histogram.

    A group may end where the count passes a multiple of `min_count`, if that leaves enough rows on
    both sides. Unlike a greedy walk along the bins, this takes no loop.
    """
    is_end = np.append(histograms[1:] != histograms[:-1], True)
    multiples = rows // min_count
    candidates = np.flatnonzero(is_end | (multiples > np.append(0, multiples[:-1])))
    is_end, rows = is_end[candidates], rows[candidates]
    behind = rows - np.append(0, rows[:-1])
    ahead = rows[is_end][is_end.cumsum() - is_end] - rows
    return candidates.compress(is_end | (np.minimum(behind, ahead) >= min_count))
