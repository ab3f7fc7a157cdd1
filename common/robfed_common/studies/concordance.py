"""Harrell's concordance index, with its standard error, in n log² n time."""

from typing import Any

import numpy as np

from robfed_common.arrays import Indices, Vector
from robfed_common.site_scores.scores import Estimate, clustered_error


def concordance(times: Vector, is_event: Any, risks: Vector, persons: Indices) -> Estimate | None:
    """Returns the share of comparable pairs in which the higher risk has the event first.

    Tied risks count half. A row that is censored at the time of an event outlasts it. The error is
    the infinitesimal jackknife's, over persons.
    """
    exits = 2 * np.unique(times, return_inverse=True)[1] + ~is_event
    ranks, everyone = np.unique(risks, return_inverse=True)[1], np.ones(len(times), bool)
    last, top = exits.max(), ranks.max()
    # Each pair is counted at both of its rows: as an event that others outlast, and the reverse.
    as_first = _later(exits, ranks, everyone) * is_event
    pairs, lower, higher = as_first + _later(last - exits, top - ranks, is_event)
    if not pairs.any():
        return None
    wins = (pairs + lower - higher) / 2
    index = float(wins.sum() / pairs.sum())
    return Estimate(index, 2 * clustered_error(wins - index * pairs, persons) / float(pairs.sum()))


def _later(exits: Indices, ranks: Indices, among: Any) -> Indices:
    """Counts, for each row, the later rows `among` some: all, the lower ranks, and the higher."""
    span = exits.max() + 1

    def later_in(blocks: Indices, wanted: Indices) -> Indices:
        keys = np.sort((blocks * span + exits)[among])
        ends = keys.searchsorted((wanted + 1) * span)
        return np.asarray(ends - keys.searchsorted(wanted * span + exits, "right"))

    counts, none = np.zeros((3, len(exits)), int), np.zeros_like(ranks)
    counts[0] = later_in(none, none)
    # Two ranks that differ have exactly one highest bit in which they do.
    for bit in range(int(ranks.max()).bit_length()):
        blocks = ranks >> bit
        counts[2 - (blocks & 1), np.arange(len(exits))] += later_in(blocks, blocks ^ 1)
    return counts
