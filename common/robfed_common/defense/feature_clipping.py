"""The step that bounds each client's push on each feature of a linear model, against back doors."""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import FEW_ROWS, Panel, State, clip_factors, lengths_of, ratio

CLIP_FACTOR = 2.0

# A feature is rare if few clients push it by over this share of the (f + 1)-th push.
SLIGHT = 0.1

# A client is silenced if it has kept less than this share of its weight.
SILENCED = 0.1

# Sites cannot make it rare if they have under `FEW_ROWS` together, and under this share of all.
FEW_SHARE = 0.25


def clip_features(panel: Panel, state: State) -> tuple[Panel, State]:
    """Limits each push to twice the (f + 1)-th largest, or twice the most that the reference has.

    So the weights of a feature that no honest site uses stay put, unless all those sites are tiny.
    """
    linear, hostile = panel.linear, panel.max_byzantine
    assert linear is not None
    fits = _fits(panel)
    tables = linear.tables(fits)
    if tables.shape[2] > 1:  # adding one number to every class's score predicts the same
        tables -= tables.mean(axis=2, keepdims=True)
    pushes = lengths_of(tables)
    peaks = pushes[np.isin(panel.names, panel.trusted)].max(axis=0, initial=0)
    if panel.anchor is not None:
        own = lengths_of(linear.tables(panel.anchor.vector / panel.scales - panel.ridge))
        peaks = np.maximum(own, state.get("peaks", 0))
        state = {**state, "peaks": peaks}
    limits = peaks
    if 2 * hostile < len(fits):
        views = _views(panel, pushes)
        is_rare = np.all([_is_rare(panel, each) for each in views], axis=0) & (peaks == 0)
        tables[:, is_rare] = _without_extremes(tables[:, is_rare], hostile)
        limits = reduce(np.maximum, (_voted_limits(panel, each) for each in views), peaks)
        pushes[:, is_rare] = lengths_of(tables[:, is_rare])
    tables *= clip_factors(pushes, CLIP_FACTOR * limits)[..., None]
    fits += panel.ridge
    fits *= panel.scales
    return replace(panel, vectors=list(fits)), state


def _fits(panel: Panel) -> Matrix:
    """Returns the replies in the model's own units, without the ridge term."""
    fits = np.stack(panel.vectors)
    largest = np.sqrt(np.finfo(fits.dtype).max) / 1e6  # so that sums of squares stay finite
    with np.errstate(over="ignore"):
        fits /= panel.scales
    np.clip(fits, -largest, largest, out=fits)
    fits -= panel.ridge
    return fits


def _views(panel: Panel, pushes: Matrix) -> list[Matrix]:
    """Returns the pushes, and the same without any clients that earlier steps have silenced.

    The milder view counts, or a silenced lie could still cut the push of the site that it opposes.
    """
    if panel.by_class is None:
        return [pushes]
    is_heard = panel.shares > SILENCED * panel.by_class.rows / panel.by_class.rows.sum()
    return [pushes] if is_heard.all() else [pushes, pushes * is_heard[:, None]]


def _is_rare(panel: Panel, pushes: Matrix) -> NDArray[np.bool_]:
    # With more than half, liars could make every feature rare by pushing none.
    few = min(2 * panel.max_byzantine, (len(pushes) + 1) // 2)
    common = np.maximum(honest_bound(pushes, few), _unopposed(panel, pushes))
    return np.asarray(common <= SLIGHT * honest_bound(pushes, panel.max_byzantine))


def _without_extremes(tables: Matrix, max_byzantine: int) -> Matrix:
    """Sets the f strongest pushes on each weight, in each direction, to 0.

    Liars may be most of those that push a rare feature. A limit on length alone would then grow as
    the honest ones push back, and under a weak L2 term the liars would win in the end.
    """
    ranks = tables.argsort(axis=0).argsort(axis=0)
    is_extreme = np.where(tables > 0, ranks >= len(tables) - max_byzantine, ranks < max_byzantine)
    return np.where(is_extreme, 0, tables)


def _voted_limits(panel: Panel, pushes: Matrix) -> Matrix | Vector:
    """Returns the (f + 1)-th largest push on each feature, as it applies to each client."""
    if panel.by_class is None:
        return np.asarray(honest_bound(pushes, panel.max_byzantine))
    # A small site's gradient is noisier, and would set a limit that is too wide for a large one.
    roots = np.sqrt(panel.by_class.rows)[:, None]
    pushes = pushes * roots
    # A reply that is long in all features, as a rare class's is, has passed the filter already.
    lengths = lengths_of(pushes)
    excess = np.maximum(ratio(lengths, honest_bound(lengths, panel.max_byzantine)), 1)
    reached = np.maximum(honest_bound(pushes, panel.max_byzantine), _unopposed(panel, pushes))
    return np.asarray(excess[:, None] * reached / roots)


def _unopposed(panel: Panel, pushes: Matrix) -> Vector | float:
    """Returns the weakest push on each feature, once sites of a few rows in all are left out.

    Where a few sites hold nearly all rows, the others are too small to show that a feature is rare.
    """
    if panel.by_class is None:
        return 0.0
    rows, order = panel.by_class.rows, pushes.argsort(axis=0)
    passed = (rows[order].cumsum(axis=0) < min(FEW_ROWS, FEW_SHARE * rows.sum())).sum(axis=0)
    features = np.arange(len(passed))
    return np.asarray(pushes[order[passed, features], features])
