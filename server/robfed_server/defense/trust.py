"""The defence with reference rows. It takes no vote, so it outlasts a hostile majority.

A client loses trust whenever following it would raise the loss on the reference rows, and wins
trust back only slowly. Agreement earns no more than indifference does: the few reference rows are
easy to please, and a reward would go to whoever overfits them.
"""

from collections.abc import Sequence

import numpy as np

from robfed_common.aggregation import Combined
from robfed_common.aggregation.cloud import Cloud
from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.storage import nest, unnest

# An honest site with other classes than the reference rows pulls slightly against them.
TOLERATED_COSINE = -0.05

# The most that a client's log-trust rises in one exchange.
FORGIVENESS = 0.01

# Replies are cut to this many times the shortest that the reference rows' own has been. Its present
# length grows with any damage done, which would then allow more.
LONGEST = 2.0

# The reference rows' own share in every result.
OWN_SHARE = 0.05

# Under this share of the most trusted client's, trust counts as lost.
LOST = 0.05


class Trust:
    """In each client, for one kind of vector: a client may lie in one kind alone."""

    def __init__(self, saved: Arrays | None = None) -> None:
        saved = saved or {}
        self._logs = {name: float(log) for name, log in unnest("logs", saved).items()}
        self._shortest = float(saved.get("shortest", np.inf))

    def combine(
        self,
        names: Sequence[str],
        vectors: Sequence[Vector],
        weights: Vector,
        own: Vector,
        yardstick: Vector,
    ) -> Combined:
        """`own` is the reference rows' vector, and `yardstick` the step that they would take."""
        axis = yardstick.astype(np.float64) / (norm(yardstick) or 1)
        lengths = np.array([norm(vector) for vector in vectors])
        cosines = _ratio(np.array([axis @ vector for vector in vectors]), lengths, otherwise=0)
        logs = np.array([self._logs.get(name, 0.0) for name in names])
        logs = np.minimum(logs + np.minimum(cosines - TOLERATED_COSINE, FORGIVENESS), 0)
        logs -= logs.max()
        self._logs |= dict(zip(names, logs.tolist(), strict=True))

        self._shortest = min(self._shortest, norm(own) or np.inf)
        limit = LONGEST * min(self._shortest, norm(own))
        shares = weights * np.exp(logs)
        shares *= (1 - OWN_SHARE) / shares.sum()
        shares *= np.minimum(_ratio(limit, lengths, otherwise=1), 1)
        vector, _ = Cloud.of([*vectors, own]).combine(np.append(shares, OWN_SHARE))
        return Combined(vector, shares)

    def is_lost(self, name: str) -> bool:
        return bool(self._logs.get(name, 0.0) < np.log(LOST))

    def save(self) -> Arrays:
        logs = {name: np.array(log) for name, log in self._logs.items()}
        return nest("logs", logs) | {"shortest": np.array(self._shortest)}


def _ratio(top: Vector | float, bottom: Vector, *, otherwise: float) -> Vector:
    return np.asarray(np.divide(top, bottom, out=np.full_like(bottom, otherwise), where=bottom > 0))
