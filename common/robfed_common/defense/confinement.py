"""The steps that limit how a narrow class's terms move the other classes of a linear model.

A term *takes sides* as far as it favours one other class over another. That is how a real class
is told from those that it resembles, and how an invented one would do most harm.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.narrow_classes import NARROW_FACTOR, joint_pulls, wide_classes
from robfed_common.defense.panel import Panel, State, clip_factors, lengths_of, ratio

# The share of all probability that f sites' narrow classes may take from the others' rows, beside
# a pair of classes and among many. There a real one needs more, and its pull is limited anyway.
TAKEN_FROM_PAIR, TAKEN_FROM_MANY = 0.033, 0.08

# They may take up to this many times as much, where an honest site shows the need.
IF_NEEDED = 4

# A narrow class's rows may be this many times as long as the others'.
OVER_ROW = 1.25

# Narrow classes may take sides this many times as hard as the median class does.
OVER_SIDES = 4.0


def can_confine(panel: Panel) -> bool:
    """Returns whether there are narrow classes, and they are the exception.

    Where over f sites have one, some are real. If those are many, they must take sides.
    """
    if not _has_narrow_terms(panel):
        return False
    assert panel.by_class is not None
    is_wide, hostile = wide_classes(panel), panel.max_byzantine
    held = panel.by_class.mixes[:, ~is_wide] > 0
    are_few = held.any(axis=0).sum() <= max(2, is_wide.sum() / 2)
    return bool(held.any(axis=1).sum() <= (2 * hostile if are_few else hostile))


def must_take_sides(panel: Panel) -> bool:
    return _has_narrow_terms(panel) and not can_confine(panel)


def _has_narrow_terms(panel: Panel) -> bool:
    by_class = panel.by_class
    if by_class is None or panel.linear is None or by_class.mixes.shape[1] <= 2:
        return False
    return bool(by_class.mixes[:, ~wide_classes(panel)].any())


def confine_narrow_classes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Keeps narrow classes from taking sides among the others, or taking their rows.

    In a fitted model, the probability that narrow classes have on the others' rows equals their
    own push on their intercepts. So a limit on that push bounds an invented class's cost.
    """
    is_wide = wide_classes(panel)
    tables = _narrow_tables(panel, is_wide)
    # Other features can stand in for the intercept, so a long push counts as a strong one.
    pushes, longest = np.zeros(len(panel.names)), OVER_ROW * _row_length(panel, is_wide)
    for client, (_, own) in tables.items():
        strength = max(-own[-1].sum(), lengths_of(own.T).sum() / longest)
        pushes[client] = panel.shares[client] * strength
    factors = clip_factors(pushes, _strongest_push(panel, pushes))
    changes = {at: factors[at] * _neutral(own) - whole for at, (whole, own) in tables.items()}
    return _changed(panel, changes), state


def limit_narrow_sides(panel: Panel, state: State) -> tuple[Panel, State]:
    """Keeps narrow classes from taking sides much harder than the median class does."""
    tables = _narrow_tables(panel, wide_classes(panel))
    sides = {client: whole - _neutral(own) for client, (whole, own) in tables.items()}
    pushes = np.array([panel.shares[client] * side.ravel() for client, side in sides.items()])
    limit = OVER_SIDES * _usual_side(panel)
    alone = clip_factors(lengths_of(pushes), limit)
    factors = alone * clip_factors(joint_pulls(alone[:, None] * pushes, panel.max_byzantine), limit)
    changes = {at: (factor - 1) * sides[at] for at, factor in zip(sides, factors, strict=True)}
    return _changed(panel, changes), state


def _usual_side(panel: Panel) -> float:
    """Returns how hard the median class takes sides, with all its holders together."""
    by_class, linear = panel.by_class, panel.linear
    assert by_class is not None
    assert linear is not None
    held = np.flatnonzero(mix := panel.shares @ by_class.mixes)
    terms = sum(map(np.multiply, panel.shares, by_class.sent))
    others = linear.tables(terms - mix[:, None] * panel.ridge)
    others = np.array([np.delete(others[place], place, axis=1) for place in held])
    sides = others - others.mean(axis=2, keepdims=True)
    return float(np.median(lengths_of(sides.reshape(len(held), -1))))


def _neutral(own: Matrix) -> Matrix:
    """Returns the table with these pushes on each class's own column, that takes no sides."""
    return np.asarray(own - (own.sum(axis=1, keepdims=True) - own) / (own.shape[1] - 1))


def _changed(panel: Panel, changes: dict[int, Matrix]) -> Panel:
    """Adds a table, in the model's own units, to each of some clients' vectors."""
    vectors = list(panel.vectors)
    for client, table in changes.items():
        changed = np.asarray(vectors[client]) + panel.scales * table.ravel()
        vectors[client] = changed.astype(vectors[client].dtype)
    return replace(panel, vectors=vectors)


def _strongest_push(panel: Panel, pushes: Vector) -> float:
    """Returns how hard any one site's narrow classes may push against the others' rows."""
    by_class, hostile = panel.by_class, panel.max_byzantine
    assert by_class is not None
    taken = TAKEN_FROM_PAIR if len(by_class.pair(hostile)) else TAKEN_FROM_MANY
    # Invented rows must not count among the others', or claiming more would raise the limit.
    narrow = panel.shares * by_class.mixes[:, ~wide_classes(panel)].sum(axis=1)
    taken *= 1 - np.sort(narrow)[-hostile:].sum()
    # Where over f sites need that much, some of them are honest, and it may be more.
    strongest = np.sort(pushes)[-hostile:]
    least, most = (_ceiling(strongest, each) for each in (taken, IF_NEEDED * taken))
    return float(np.clip(NARROW_FACTOR * honest_bound(pushes, hostile), least, most))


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
