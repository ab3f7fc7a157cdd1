"""The step that weighs clients by their agreement with a reference (compare FLTrust).

No vote is taken, so the liars may be the majority.

A client loses trust whenever following it would raise the loss on the reference rows, and wins
trust back only slowly. Agreement earns no more than indifference does: the few reference rows are
easy to please, and a reward would go to whoever overfits them.
"""

from dataclasses import replace

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.defense.panel import Panel, State, clip_factors, lengths_of, ratio

# An honest site with other classes than the reference rows pulls slightly against them.
TOLERATED_COSINE = -0.05

# The most that a client's log-trust rises in one exchange.
MAX_RECOVERY = 0.01

# Replies are clipped to twice the smallest reference norm so far. The present norm grows with any
# damage done, which would then allow more.
CLIP_FACTOR = 2.0

# The reference rows' least share in any result.
OWN_SHARE = 0.05

# Under this share of the most trusted client's, trust counts as lost.
LOST = 0.05


def weigh_by_trust(panel: Panel, state: State) -> tuple[Panel, State]:
    """Updates the trust in each client, weighs it by that, and clips its reply."""
    anchor, known = panel.anchor, state.get("logs", {})
    assert anchor is not None
    axis = anchor.step.astype(np.float64) / (norm(anchor.step) or 1)
    lengths = np.array([norm(vector) for vector in panel.vectors])
    cosines = ratio([axis @ vector for vector in panel.vectors], lengths)
    logs = np.minimum(_logs(panel, state) + np.minimum(cosines - TOLERATED_COSINE, MAX_RECOVERY), 0)
    logs -= logs.max()
    known = known | dict(zip(panel.names, logs.tolist(), strict=True))

    own_length = norm(anchor.vector)
    shortest = min(state.get("shortest", np.inf), own_length or np.inf)
    own_share = max(OWN_SHARE, anchor.weight / (anchor.weight + 1))
    shares = (1 - own_share) * panel.reweighted(np.exp(logs)).shares
    longest = CLIP_FACTOR * min(shortest, own_length) + _distances_by_mix(panel)
    shares *= clip_factors(lengths, longest)
    state = {**state, "logs": known, "shortest": shortest}
    return replace(panel, shares=shares, anchor_share=own_share), state


def _distances_by_mix(panel: Panel) -> Vector | float:
    """Returns how far each reply lies from the reference's for its mix of classes alone.

    The holder of a rare class has a long reply. To clip that would make the class rarer still.
    A class's mean gradient grows with any damage done, but never beyond the length of its rows.
    """
    if not (panel.by_class and (reference := panel.by_class.reference)):
        return 0.0
    return lengths_of((panel.by_class.mixes - reference.mixes) @ reference.centres(np.ones(1)))


def _logs(panel: Panel, state: State) -> Vector:
    return np.array([state.get("logs", {}).get(name, 0.0) for name in panel.names])


def has_lost_trust(state: State, name: str) -> bool:
    return bool(state.get("logs", {}).get(name, 0.0) < np.log(LOST))
