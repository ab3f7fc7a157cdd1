"""Steps that bound what a client may claim: its rows, and its reply's length."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.defense.panel import ByClass, Panel, State, clip_factors, lengths_of, ratio

# A client lacks a class if it has less than this share of the (f + 1)-th largest count.
LACKING = 1 / 30

# A count is believed up to this many times the median of those who hold the class.
OVER_USUAL = 1.5

# How far a count may exceed the (f + 1)-th largest, in sites' worth of rows, where nearly every
# site lacks the class. It is divided by the square of the number of classes.
HEADROOM = 2000


def limit_lengths(panel: Panel, state: State) -> tuple[Panel, State]:
    """Shortens any reply that is over n times as long as the (f + 1)-th longest.

    The limit is wide, since the only holder of a rare class must balance all the other sites.
    """
    by_class = panel.by_class
    assert by_class is not None
    if len(by_class.sent):  # huge terms could cancel in their sum, and a sketch could miss them
        with np.errstate(over="ignore"):
            lengths = np.array([lengths_of(sent * panel.scales).sum() for sent in by_class.sent])
    else:
        lengths = np.array([norm(np.asarray(vector)) for vector in panel.vectors])
    factors = clip_factors(lengths, len(lengths) * honest_bound(lengths, panel.max_byzantine))
    if (factors == 1).all():
        return panel, state

    def shortened(arrays: Sequence[Matrix]) -> list[Matrix]:
        return [
            each if factor == 1 else (factor * np.asarray(each, float)).astype(each.dtype)
            for each, factor in zip(arrays, factors.tolist(), strict=False)
        ]

    terms = by_class.terms * factors[:, None, None]
    by_class = replace(by_class, terms=terms, sent=shortened(by_class.sent))
    return replace(panel, vectors=shortened(panel.vectors), by_class=by_class), state


def cap_counts(panel: Panel, state: State) -> tuple[Panel, State]:
    """Weighs down each client that claims more rows, of any class, than is believable."""
    by_class, anchor = panel.by_class, panel.anchor
    # Trust hardly minds a small lie, so under it no claim may let liars far outweigh the rest.
    if by_class is None or anchor is not None:
        factors = levelling_factors(panel)
    else:
        factors = _believed_shares(by_class, panel.max_byzantine)
    if by_class is not None:
        by_class = replace(by_class, rows=by_class.rows * factors)
    if anchor is not None:  # the reference is believed, so it gains what is cut
        anchor = replace(anchor, weight=anchor.weight / float(panel.shares @ factors))
    return replace(panel.reweighted(factors), by_class=by_class, anchor=anchor), state


def believe_trusted(panel: Panel, state: State) -> tuple[Panel, State]:
    """Gives the trusted sites their rows' full share, beside the others' rows that are believed."""
    by_class, is_trusted = panel.by_class, np.isin(panel.names, panel.trusted)
    assert by_class is not None
    assert by_class.reference is not None
    due = ratio(by_class.reference.rows.sum(), by_class.rows[~is_trusted].sum())
    factor = ratio(due * panel.shares[~is_trusted].sum(), panel.shares[is_trusted].sum())
    return panel.reweighted(np.where(is_trusted, factor, 1)), state


def levelling_factors(panel: Panel) -> Vector:
    """Returns the factors that cut the f largest shares down to the next one."""
    return np.asarray(clip_factors(panel.shares, honest_bound(panel.shares, panel.max_byzantine)))


def unevenness(by_class: ByClass, max_byzantine: int) -> Vector:
    """Returns how unevenly the honest clients hold the classes, from 0 to 1, for each class.

    That is the share of them that surely lack the scarcest real class. A class that liars may have
    invented raises only its own figure.
    """
    counts = by_class.counts
    reached = honest_bound(counts, max_byzantine)
    lacking = (counts <= LACKING * reached).sum(axis=0)
    own = (lacking - max_byzantine).clip(0) / (len(counts) - max_byzantine)
    is_real = reached > 0
    is_real[by_class.pair(max_byzantine)] = True
    return np.asarray(np.maximum(own, own[is_real].max(initial=0)))


def _believed_shares(by_class: ByClass, max_byzantine: int) -> Vector:
    """Returns the share of each client's rows that is believed, by each class and by their sum.

    Some honest client reaches the (f + 1)-th largest count, so that is the cap where classes are
    spread evenly. The more sites lack a class, the likelier it is that a few hold most of it.
    """
    counts = by_class.counts
    rows = counts.sum(axis=1)
    site = honest_bound(rows, max_byzantine)
    # Liars that deny holding a class lower its (f + 1)-th largest count, but not this median.
    usual = np.array([np.median(each[each > 0]) if each.any() else 0 for each in counts.T])
    reached = np.maximum(honest_bound(counts, max_byzantine), np.minimum(OVER_USUAL * usual, site))
    classes = len(by_class.pair(max_byzantine)) or len(usual)
    headroom = site * (1 + HEADROOM / classes**2) * unevenness(by_class, max_byzantine) ** 4
    in_each = clip_factors(counts, reached + headroom).min(axis=1)
    in_all = clip_factors(rows, site + headroom.min())
    return np.asarray(np.minimum(in_each, in_all))
