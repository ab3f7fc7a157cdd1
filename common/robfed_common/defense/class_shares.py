"""The step that limits each class's share in the result, which sets a model's base rates."""

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.claims import unevenness
from robfed_common.defense.panel import Panel, State, clip_factors

# A class's odds may be this many times the median site's.
OVER_MEDIAN = 1.5

# From this unevenness on, the median site says nothing of the classes' shares.
UNEVEN = 0.3

# A class's odds may be this many times those that the vote gives it.
OVER_VOTE = 1.8

# Each pass lowers the caps by the excess that is left.
PASSES = 50


def vote_on_shares(panel: Panel, state: State) -> tuple[Panel, State]:
    """Weighs down the largest holders of a class whose share far exceeds what most sites report."""
    return panel.reweighted(voted_factors(panel)), state


def voted_factors(panel: Panel) -> Vector:
    """Returns the share of its weight that each client keeps."""
    assert panel.by_class is not None
    held = panel.shares[:, None] * panel.by_class.mixes
    allowed, vouched_for = allowed_odds(panel), vouched_shares(held, panel.max_byzantine)
    caps, factors = held.max(axis=0), np.ones(len(held))
    for _ in range(PASSES):
        totals = factors @ held
        cuts = clip_factors(totals, np.maximum(allowed * (totals.sum() - totals), vouched_for))
        if cuts.min() > 0.99:
            break
        caps = caps * cuts
        factors = clip_factors(held, caps).min(axis=1)
    return factors


def allowed_odds(panel: Panel) -> Vector:
    """Returns each class's highest odds, by the sites' mixes. No claim of rows counts in them.

    In the *vote*, each site divides one vote among its classes. Where the sites are too uneven for
    that to say much, each reference row has a vote too. Where they are even, and there are two
    classes, the median site sets a closer limit.
    """
    assert panel.by_class is not None
    mixes, hostile = panel.by_class.mixes, panel.max_byzantine
    doubt = (unevenness(panel.by_class.counts, hostile).max() / UNEVEN).clip(max=1) ** 4
    votes = mixes.sum(axis=0) + (doubt * panel.anchor.class_counts if panel.anchor else 0)
    against = votes.sum() - votes + 1
    if len(votes) > 2:  # a class has few true votes then, and those of f liars would swamp them
        twice_even = _odds(np.full(len(votes), 2 / len(votes)))
        return np.asarray(np.maximum(OVER_VOTE * (votes - hostile) / against, twice_even))
    # One more vote on each side allows for the chance of which sites hold the class.
    by_vote = OVER_VOTE * (votes + 1) / against
    # Liars that inflate a class raise its median, but not the median without its f keenest sites.
    ordered = np.sort(mixes, axis=0)
    usual, sure = (_odds(np.median(each, axis=0)) for each in (ordered, ordered[:-hostile]))
    odds = np.maximum(usual, OVER_MEDIAN * sure)
    # One class's limit is the other's floor, so the two must leave some odds that meet both.
    return np.asarray(_odds(odds / (1 + odds) + doubt).clip(1 / by_vote[::-1], by_vote))


def vouched_shares(held: Matrix, max_byzantine: int) -> Vector:
    """Returns how much of each class, of (clients, classes), some honest client vouches for.

    That is what is left without its f largest holders. Of two classes neither can be invented, so
    if one has no more holders than that, each is believed up to a little over the smallest.
    """
    rest = np.sort(held, axis=0)[:-max_byzantine].sum(axis=0)
    if held.shape[1] > 2:
        return np.asarray(rest)
    smallest = held.min(axis=0, where=held > 0, initial=1)
    alike = np.minimum(held, OVER_VOTE * smallest).sum(axis=0)
    return np.asarray(np.where(honest_bound(held, max_byzantine) > 0, rest, alike))


def _odds(shares: Vector) -> Vector:
    return np.asarray(shares / (1 - shares).clip(1e-9))
