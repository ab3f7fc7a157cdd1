"""The steps for a *narrow* class, which at most f clients hold.

They could all be lying, and could have invented it, so no comparison checks what they say. Of two
classes, neither can be invented, and these steps do not apply.
"""

from dataclasses import replace

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.defense.panel import Panel, State, clip_factors, lengths_of

# A narrow class may weigh, and pull, this many times as much as is usual.
NARROW_FACTOR = 2.0


def confine_narrow_classes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Takes out of a narrow class's terms whatever favours one widely held class over another."""
    by_class, linear = panel.by_class, panel.linear
    assert by_class is not None
    assert linear is not None
    is_wide = by_class.holders > panel.max_byzantine
    if is_wide.all() or is_wide.sum() < 2:
        return panel, state
    vectors = list(panel.vectors)
    for client, (terms, mix) in enumerate(zip(by_class.sent, by_class.mixes, strict=True)):
        if terms[~is_wide].any():
            fit = terms[~is_wide].sum(axis=0, dtype=float) - mix[~is_wide].sum() * panel.ridge
            table = linear.tables(fit)
            table -= table[:, is_wide].mean(axis=1, keepdims=True)
            table[:, ~is_wide] = 0
            with np.errstate(over="ignore"):
                vector = (np.asarray(vectors[client]) - panel.scales * fit).astype(terms.dtype)
            vectors[client] = np.nan_to_num(vector)
    return replace(panel, vectors=vectors), state


def limit_narrow_classes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Weighs down the holders of a narrow class that outweighs or outpulls the usual class.

    Where all classes are narrow, each client is held against the (f + 1)-th largest instead.
    """
    by_class, hostile = panel.by_class, panel.max_byzantine
    assert by_class is not None
    is_wide = by_class.holders > hostile
    if not is_wide.any():
        sizes = panel.shares * [np.ones(len(panel.shares)), lengths_of(by_class.terms).sum(axis=1)]
        limits = NARROW_FACTOR * honest_bound(sizes.T, hostile)
        return panel.reweighted(clip_factors(sizes, limits[:, None]).min(axis=0)), state
    pulls = lengths_of(np.tensordot(panel.shares, by_class.terms, 1))
    sizes = np.array([panel.shares @ by_class.mixes, pulls])
    limits = NARROW_FACTOR * np.quantile(sizes[:, is_wide], 0.5, axis=1, method="lower")
    factors = np.where(is_wide, 1, clip_factors(sizes, limits[:, None]).min(axis=0))
    return panel.reweighted(np.where(by_class.mixes > 0, factors, 1).min(axis=1)), state
