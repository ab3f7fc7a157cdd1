"""The steps for a *narrow* class, which at most f clients hold.

They could all be lying, and could have invented it, so no comparison checks what they say. Of two
classes, neither can be invented, and these steps do not apply.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import Panel, State, clip_factors, lengths_of, ratio

# A push that no comparison checks may be this many times as strong, or as long, as is usual.
NARROW_FACTOR = 2.0

# No narrow class pulls harder than a class would whose errors were this share of all the rows.
MOST_ERRORS = 0.05

# The share of all probability that f sites' narrow classes may take from the others' rows.
MOST_TAKEN = 0.03

# A narrow class's rows may be this many times as long as the others'.
OVER_ROW = 1.25


def wide_classes(panel: Panel) -> NDArray[np.bool_]:
    """Returns, for each class, whether more than f clients hold it."""
    assert panel.by_class is not None
    return panel.by_class.holders > panel.max_byzantine


def can_confine(panel: Panel) -> bool:
    """Returns whether narrow classes are the exception.

    Where many sites have one, most are real, and must take sides to be told apart.
    """
    by_class = panel.by_class
    if by_class is None or panel.linear is None or by_class.mixes.shape[1] <= 2:
        return False
    sites = by_class.mixes[:, ~wide_classes(panel)].any(axis=1).sum()
    return bool(0 < sites <= 2 * panel.max_byzantine)


def confine_narrow_classes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Keeps narrow classes from taking sides among the others, or taking their rows.

    In a fitted model, the probability that narrow classes have on the others' rows equals their
    own push on their intercepts. So a limit on that push bounds an invented class's cost.
    """
    is_wide, hostile = wide_classes(panel), panel.max_byzantine
    tables = _narrow_tables(panel, is_wide)
    # Other features can stand in for the intercept, so a long push counts as a strong one.
    pushes, longest = np.zeros(len(panel.names)), OVER_ROW * _row_length(panel, is_wide)
    for client, (_, own) in tables.items():
        strength = max(-own[-1].sum(), lengths_of(own.T).sum() / longest)
        pushes[client] = panel.shares[client] * strength
    ceiling = _ceiling(np.sort(pushes)[-hostile:], MOST_TAKEN)
    factors = clip_factors(pushes, max(ceiling, NARROW_FACTOR * honest_bound(pushes, hostile)))
    vectors = list(panel.vectors)
    for client, (whole, own) in tables.items():
        confined = own - (own.sum(axis=1, keepdims=True) - own) / (len(is_wide) - 1)
        change = panel.scales * (factors[client] * confined - whole).ravel()
        vectors[client] = (np.asarray(vectors[client]) + change).astype(vectors[client].dtype)
    return replace(panel, vectors=vectors), state


def _ceiling(ascending: Vector, total: float) -> float:
    """Returns the level to which these values must be cut, so that they add up to `total` at most.

    Only the strongest are cut, so a liar's push does not weaken a real class's.
    """
    below = ascending.cumsum() - ascending
    return float(((total - below) / np.arange(len(ascending), 0, -1)).max())


def _narrow_tables(panel: Panel, is_wide: NDArray[np.bool_]) -> dict[int, tuple[Matrix, Matrix]]:
    """Returns two tables for each client that has narrow terms, without the ridge term.

    The first is the sum of those terms. The second has each one's push on its own class alone.
    """
    by_class, linear = panel.by_class, panel.linear
    assert by_class is not None
    assert linear is not None
    tables: dict[int, tuple[Matrix, Matrix]] = {}
    narrow = np.flatnonzero(~is_wide)
    for client, (terms, mix) in enumerate(zip(by_class.sent, by_class.mixes, strict=True)):
        if terms[narrow].any():
            fits = linear.tables(terms[narrow] - mix[narrow, None] * panel.ridge)
            fits -= fits.mean(axis=2, keepdims=True)
            own = np.zeros(fits.shape[1:])
            own[:, narrow] = fits[np.arange(len(narrow)), :, narrow].T
            tables[client] = fits.sum(axis=0), own
    return tables


def _row_length(panel: Panel, is_wide: NDArray[np.bool_]) -> float:
    """Returns how many times as long a widely held class's push is as that on its intercept."""
    by_class, linear, wide = panel.by_class, panel.linear, np.flatnonzero(is_wide)
    assert by_class is not None
    assert linear is not None
    own = np.array([linear.tables(terms)[wide, :, wide] for terms in by_class.sent])
    pushes = np.tensordot(panel.shares, own, 1)
    return max(float(np.median(ratio(lengths_of(pushes), np.abs(pushes[:, -1])))), 1)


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
    pulls = ratio((pushes @ pushes.T).clip(0).sum(axis=1), lengths_of(pushes))
    together = clip_factors(np.column_stack([heaviest, pulls]), limits).min(axis=1)
    return panel.reweighted(alone * together), state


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
