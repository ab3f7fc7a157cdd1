"""The steps that decide each class's share in the result, which sets a model's base rates."""

from dataclasses import replace

import numpy as np

from robfed_common.defense.panel import Panel, State, clip_factors, ratio

# A class's odds may be this many times those that the vote gives it.
OVER_VOTE = 1.5

# Each pass lowers the caps by the excess that is left.
PASSES = 50

# No class's terms are scaled up by more than this, relative to another's.
MOST_RESTORED = 8.0


def vote_on_shares(panel: Panel, state: State) -> tuple[Panel, State]:
    """Weighs down the largest holders of a class whose share far exceeds the sites' vote.

    The vote is the mean of the clients' mixes, in which no claim of rows counts for anything. No
    class is cut below what is left of it without its f largest holders.
    """
    by_class = panel.by_class
    assert by_class is not None
    held, votes = panel.shares[:, None] * by_class.mixes, by_class.mixes.sum(axis=0)
    # One more vote for each class allows for the chance of which sites hold it.
    allowed = OVER_VOTE * (votes + 1) / (len(held) - votes).clip(1e-9)
    vouched_for = np.sort(held, axis=0)[: -panel.max_byzantine].sum(axis=0)
    caps, factors = held.max(axis=0), np.ones(len(held))
    for _ in range(PASSES):
        totals = factors @ held
        cuts = clip_factors(totals, np.maximum(allowed * (totals.sum() - totals), vouched_for))
        if cuts.min() > 0.99:
            break
        caps = caps * cuts
        factors = clip_factors(held, caps).min(axis=1)
    panel = panel.reweighted(factors)
    by_class = replace(by_class, rows=by_class.rows * factors)
    return replace(panel, by_class=by_class, class_shares=panel.shares @ by_class.mixes), state


def restore_shares(panel: Panel, state: State) -> tuple[Panel, State]:
    """Gives each class the share that it had before the filter, by rescaling its terms.

    The filter then decides only who speaks for a class. Otherwise, to doubt a class's main holder
    would make the class itself rare.
    """
    by_class = panel.by_class
    assert by_class is not None
    gains = ratio(panel.class_shares, panel.shares @ by_class.mixes)
    gains = np.minimum(gains / gains[gains > 0].min(), MOST_RESTORED).clip(1)
    growths = by_class.mixes @ gains
    factors = gains / growths[:, None]
    sent = [
        terms * own[:, None].astype(terms.dtype)
        for terms, own in zip(by_class.sent, factors, strict=True)
    ]
    vectors = [terms.sum(axis=0) * panel.scales for terms in sent]
    mixes, terms = by_class.mixes * factors, by_class.terms * factors[..., None]
    by_class = replace(by_class, mixes=mixes, terms=terms, sent=sent)
    return replace(panel.reweighted(growths), vectors=vectors, by_class=by_class), state
