"""The step that limits the weight of a *narrow* class, which at most f clients hold.

They could all be lying, and could have invented it, so no comparison checks what they say. Of two
classes, neither can be invented, and this does not apply.
"""

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import Panel, State, clip_factors, lengths_of, ratio

# A push that no comparison checks may be this many times as strong, or as long, as is usual.
NARROW_FACTOR = 2.0

# No narrow class pulls harder than a class would whose errors were this share of all the rows.
MOST_ERRORS = 0.05


def wide_classes(panel: Panel) -> NDArray[np.bool_]:
    """Returns, for each class, whether more than f clients hold it, or the reference does."""
    by_class = panel.by_class
    assert by_class is not None
    is_known = by_class.reference.holders > 0 if by_class.reference else False
    return np.asarray((by_class.holders > panel.max_byzantine) | is_known)


def limit_narrow_classes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Weighs down each holder of a narrow class that outweighs or outpulls the usual class.

    A client's pull counts all that push its way, so liars gain nothing by inventing a class each.
    """
    by_class, is_wide = panel.by_class, wide_classes(panel)
    assert by_class is not None
    if is_wide.all():
        return panel, state
    weights = panel.shares[:, None] * by_class.mixes
    pushes = panel.shares[:, None] * by_class.terms[:, ~is_wide].sum(axis=1)
    own = np.column_stack([weights[:, ~is_wide].sum(axis=1), lengths_of(pushes)])
    usual = honest_bound(own, panel.max_byzantine)
    if is_wide.any():
        wide_pulls = lengths_of(np.tensordot(panel.shares, by_class.terms[:, is_wide], 1))
        wide = [weights[:, is_wide].sum(axis=0), wide_pulls]
        usual = np.maximum(usual, np.quantile(wide, 0.5, axis=1, method="lower"))
    limits = np.minimum(NARROW_FACTOR * usual, [1, _hardest_pull(panel)])
    # Each is limited alone first, or one huge claim would pull down all who resemble it.
    alone = clip_factors(own, limits).min(axis=1)
    weights, pushes = alone[:, None] * weights[:, ~is_wide], alone[:, None] * pushes
    heaviest = np.where(weights > 0, weights.sum(axis=0), 0).max(axis=1)
    together = clip_factors(
        np.column_stack([heaviest, joint_pulls(pushes, len(pushes))]), limits
    ).min(axis=1)
    return panel.reweighted(alone * together), state


def joint_pulls(pushes: Matrix, most: int) -> Vector:
    """Returns how far the `most` pushes that best go each one's way do so together."""
    overlaps = np.sort((pushes @ pushes.T).clip(0), axis=1)[:, -most:]
    return np.asarray(ratio(overlaps.sum(axis=1), lengths_of(pushes)))


def _hardest_pull(panel: Panel) -> float:
    """Returns the most that a narrow class may pull, however hard the others do.

    Their pull grows with any damage done, so a limit relative to it alone would grow too.
    """
    by_class, linear = panel.by_class, panel.linear
    assert by_class is not None
    if linear is None:
        return np.inf
    # A term's push on its own class's intercept is the share of the rows that are its errors.
    errors = [np.abs(linear.tables(terms)[:, -1].diagonal()).sum() for terms in by_class.sent]
    return MOST_ERRORS * float(np.median(ratio(lengths_of(by_class.terms).sum(axis=1), errors)))
