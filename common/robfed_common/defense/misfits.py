"""Disputes that show in the model's probabilities: a class is reversed, takes over, or is lost.

Liars that quarrel among themselves can make any distance between replies look usual. These tests
need none, since a probability has a scale of its own.
"""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix
from robfed_common.defense.narrow_classes import wide_classes
from robfed_common.defense.panel import ByClass, Dispute, Panel, ratio
from robfed_common.training.problems.linear import LinearStructure

# A probability's standard deviation is at most a half, so this over √rows is two standard errors.
TWO_ERRORS = 1.0

# Where the features say little, a small lie could tip the ranking of all rows by this much.
TOLERATED = 0.05

# A narrow class may take or lose this share of all probability.
TAKEOVER = 0.15

# A narrow class's predicted rows may fall short of its claimed ones by this share of all rows.
NEGLECT = 0.08


def find_misfit(panel: Panel, allowance: float) -> Dispute | None:
    """Returns the first dispute that a test finds. `allowance` raises the limit on a takeover."""
    by_class, linear = panel.by_class, panel.linear
    if by_class is None or linear is None:
        return None
    moved = _moved_probability(by_class, linear)
    if reversal := _reversal(panel, by_class, moved):
        return reversal
    # Where at most f sites hold narrow classes, all could be invented, and are meant to fit badly.
    sites = by_class.mixes[:, ~wide_classes(panel)].any(axis=1).sum()
    if by_class.mixes.shape[1] <= 2 or sites <= panel.max_byzantine:
        return None
    takeover = _takeover(panel, by_class, moved, TAKEOVER + allowance)
    return takeover or _neglect(panel, by_class, moved)


def _moved_probability(by_class: ByClass, linear: LinearStructure) -> Matrix:
    """Returns, for each client, the probability that each class's rows give to each other class.

    That is their term's push on the other class's intercept. Its unit is all the client's rows.
    """
    pushes = np.array([linear.tables(terms)[:, -1] for terms in by_class.sent], float)
    if pushes.shape[2] == 1:  # of two classes, only the second has a score
        pushes = pushes * [-1, 1]
    return np.asarray(pushes.clip(0, by_class.mixes[..., None]) * (1 - np.eye(pushes.shape[1])))


def _reversal(panel: Panel, by_class: ByClass, moved: Matrix) -> Dispute | None:
    """Looks for a real class whose rows get less of its probability than the others' rows do.

    Sites may differ, so it is enough that the model serves over f holders, and so an honest one.
    """
    mixes, hostile = by_class.mixes, panel.max_byzantine
    own = 1 - ratio(moved.sum(axis=2), mixes)
    elsewhere = ratio(panel.shares @ moved.sum(axis=1), 1 - panel.shares @ mixes)
    is_served = (mixes > 0) & (own > elsewhere - TOLERATED)
    is_failed = ~is_served & ((elsewhere - own) * np.sqrt(by_class.counts) > TWO_ERRORS)
    is_real = wide_classes(panel) | (mixes.shape[1] == 2)
    is_open = is_real & (by_class.holders <= 2 * hostile) & (is_served.sum(axis=0) <= hostile)
    if not (is_reversed := is_open & is_failed.any(axis=0)).any():
        return None
    at = int(is_reversed.argmax())
    return Dispute([at], _names(panel, is_failed[:, at]), _names(panel, is_served[:, at]))


def _takeover(panel: Panel, by_class: ByClass, moved: Matrix, limit: float) -> Dispute | None:
    """Looks for a narrow class that takes many rows from the other classes, or loses many to them.

    Some narrow classes are real and must not be held down, and others could be invented.
    """
    lost, mix = np.tensordot(panel.shares, moved, 1), panel.shares @ by_class.mixes
    flows = np.array([ratio(lost.sum(axis=0), 1 - mix), lost.sum(axis=1)])
    # Classes may overlap. But no fit does worse than a model that gives every row the same mix.
    is_odd = flows > [mix, mix * (1 - mix)]
    excess = (flows * is_odd).max(axis=0) * (~wide_classes(panel) & (mix > 0))
    if excess.max() <= limit:
        return None
    holds = by_class.mixes[:, excess.argmax()] > 0
    return Dispute([int(excess.argmax())], _names(panel, ~holds), _names(panel, holds))


def _neglect(panel: Panel, by_class: ByClass, moved: Matrix) -> Dispute | None:
    """Looks for narrow classes that the defence has held down, though they could well be real.

    That is so if over f sites hold them, or if the task would have one class left without them.
    In the pooled fit, they would take as much probability from the wide classes as they lose.
    """
    is_wide, hostile = wide_classes(panel), panel.max_byzantine
    lost = np.tensordot(by_class.rows, moved, 1)
    sure_rows = np.minimum(by_class.rows, honest_bound(by_class.rows, hostile)).sum()
    is_neglected = ~is_wide & ((lost - lost.T)[:, is_wide].sum(axis=1) > NEGLECT * sure_rows)
    holds = by_class.mixes @ is_neglected > 0
    if holds.sum() <= (hostile if is_wide.sum() > 1 else 0):
        return None
    return Dispute(np.flatnonzero(is_neglected).tolist(), _names(panel, holds), [])


def _names(panel: Panel, camp: NDArray[np.bool_]) -> list[str]:
    return list(compress(panel.names, camp))
