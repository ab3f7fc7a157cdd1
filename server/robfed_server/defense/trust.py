"""Trust scores against reference rows (compare FLTrust).

No vote is taken, so the liars may be the majority.

A client loses trust whenever following it would raise the loss on the reference rows, and wins
trust back only slowly. Agreement earns no more than indifference does: the few reference rows are
easy to please, and a reward would go to whoever overfits them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robfed_common.aggregation import Aggregate
from robfed_common.aggregation.points import Points
from robfed_common.arrays import Vector, norm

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


class Trust:
    """The trust in each client, for one kind of vector.

    Each kind has its own, since a client may lie in one kind alone.
    """

    def __init__(self) -> None:
        self._logs: dict[str, float] = {}
        self._shortest = np.inf

    def combine(
        self,
        names: Sequence[str],
        vectors: Sequence[Vector],
        weights: Vector,
        own: Vector,
        reference_step: Vector,
        own_weight: float = 0.0,
    ) -> Aggregate:
        """Updates the trust in each client, and returns the trust-weighted mean of clipped vectors.

        `own` is the reference's vector, and `reference_step` is the step to compare with.

        `own_weight`, on the scale of `weights`, is for trusted sites, whose size is believed.
        """
        axis = reference_step.astype(np.float64) / (norm(reference_step) or 1)
        lengths = np.array([norm(vector) for vector in vectors])
        cosines = _ratio(np.array([axis @ vector for vector in vectors]), lengths, otherwise=0)
        logs = np.array([self._logs.get(name, 0.0) for name in names])
        logs = np.minimum(logs + np.minimum(cosines - TOLERATED_COSINE, MAX_RECOVERY), 0)
        logs -= logs.max()
        self._logs |= dict(zip(names, logs.tolist(), strict=True))

        self._shortest = min(self._shortest, norm(own) or np.inf)
        limit = CLIP_FACTOR * min(self._shortest, norm(own))
        shares = weights * np.exp(logs)
        own_share = max(OWN_SHARE, own_weight / (own_weight + weights.sum()))
        shares *= (1 - own_share) / shares.sum()
        shares *= np.minimum(_ratio(limit, lengths, otherwise=1), 1)
        vector = Points.of([*vectors, own]).combine(np.append(shares, own_share)).vector
        return Aggregate(vector, shares)

    def is_lost(self, name: str) -> bool:
        return bool(self._logs.get(name, 0.0) < np.log(LOST))

    def save(self) -> dict[str, Any]:
        return {"logs": dict(self._logs), "shortest": self._shortest}

    def restore(self, saved: dict[str, Any]) -> None:
        self._logs, self._shortest = dict(saved["logs"]), saved["shortest"]


def _ratio(top: Vector | float, bottom: Vector, *, otherwise: float) -> Vector:
    return np.asarray(np.divide(top, bottom, out=np.full_like(bottom, otherwise), where=bottom > 0))
