"""The step that limits each class's share in the result, which sets a model's base rates."""

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.claims import unevenness
from robfed_common.defense.panel import Panel, State, clip_factors, ratio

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
    """Returns the share of its weight that each client keeps.

    In the *vote*, each site divides one vote among its classes, so no claim of rows counts in it.
    Where the sites are too uneven for that to say much, each reference row has a vote too.
    """
    by_class, hostile = panel.by_class, panel.max_byzantine
    assert by_class is not None
    mixes, pair = by_class.mixes, by_class.pair(hostile)
    uneven = unevenness(by_class, hostile)
    doubt = min((uneven[pair] if len(pair) else uneven).max() / UNEVEN, 1) ** 4
    sample = by_class.reference if panel.anchor else None  # a trusted site is no sample of rows
    clean = sample.counts[0] if sample else np.zeros(mixes.shape[1])
    votes = mixes.sum(axis=0) + doubt * clean
    held = panel.shares[:, None] * mixes
    floors = _vouched_for(held, hostile)
    floors[pair] = np.inf
    factors = _factors_within(held, _odds_among_many(votes, hostile), floors)
    if len(pair):
        held = factors[:, None] * held[:, pair]
        allowed = _odds_of_two(mixes[:, pair], votes[pair], doubt, hostile)
        # Liars can move the median site, so no class is cut below its share of the reference rows.
        allowed = np.maximum(allowed, clean[pair] / (clean[pair][::-1] + 1))
        factors *= _factors_within(held, allowed, _vouched_for_of_two(held, hostile))
    return factors


def _factors_within(held: Matrix, odds: Vector, floors: Vector) -> Vector:
    """Cuts each class's largest holders until it is within its `odds`, or down to its floor.

    `held` is (clients, classes), and has each client's weight in each class.
    """
    caps, factors = held.max(axis=0), np.ones(len(held))
    for _ in range(PASSES):
        totals = factors @ held
        cuts = clip_factors(totals, np.maximum(odds * (totals.sum() - totals), floors))
        if cuts.min() > 0.99:
            break
        caps = caps * cuts
        factors = clip_factors(held, caps).min(axis=1)
    return factors


def _odds_among_many(votes: Vector, max_byzantine: int) -> Vector:
    """Returns each class's highest odds. It has few true votes, so f are left out."""
    twice_even = _odds(np.full(len(votes), 2 / len(votes)))
    by_vote = OVER_VOTE * (votes - max_byzantine) / (votes.sum() - votes + 1)
    return np.asarray(np.maximum(by_vote, twice_even))


def _odds_of_two(mixes: Matrix, votes: Vector, doubt: float, max_byzantine: int) -> Vector:
    """Returns each class's highest odds. Among even sites, the median site sets a close limit."""
    # One more vote on each side allows for the chance of which sites hold the class.
    by_vote = OVER_VOTE * (votes + 1) / (votes[::-1] + 1)
    totals = mixes.sum(axis=1, keepdims=True)
    mixes = np.where(totals > 0, ratio(mixes, totals), votes / votes.sum())
    # Liars that inflate a class raise its median, but not the median without its f keenest sites.
    ordered = np.sort(mixes, axis=0)
    usual, sure = (_odds(np.median(each, axis=0)) for each in (ordered, ordered[:-max_byzantine]))
    odds = np.maximum(usual, OVER_MEDIAN * sure)
    # One class's limit is the other's floor, so the two must leave some odds that meet both.
    return np.asarray(_odds(odds / (1 + odds) + doubt).clip(1 / by_vote[::-1], by_vote))


def _vouched_for(held: Matrix, max_byzantine: int) -> Vector:
    """Returns what is left of each class without its f largest holders."""
    return np.asarray(np.sort(held, axis=0)[:-max_byzantine].sum(axis=0))


def _vouched_for_of_two(held: Matrix, max_byzantine: int) -> Vector:
    """Returns the same for a pair, in which a class with at most f holders is real too.

    Each of those is believed up to a little over the smallest.
    """
    smallest = held.min(axis=0, where=held > 0, initial=1)
    alike = np.minimum(held, OVER_VOTE * smallest).sum(axis=0)
    is_wide = honest_bound(held, max_byzantine) > 0
    return np.asarray(np.where(is_wide, _vouched_for(held, max_byzantine), alike))


def _odds(shares: Vector) -> Vector:
    return np.asarray(shares / (1 - shares).clip(1e-9))
