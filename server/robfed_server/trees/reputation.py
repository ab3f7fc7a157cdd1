"""What the default defence of trees remembers of each site."""

from collections.abc import Sequence

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Vector

# A weight under this, in one exchange, counts against a site. Honest sites may be cut a little.
TOLERATED = 0.85

# The share of a site's record that outlasts an exchange. About half of it outlasts three rounds.
MEMORY = 0.97


class Reputation:
    """A record of the sites that the filter has weighed down.

    One exchange cuts liars only until they no longer stand out, and a single number, such as the
    change of the loss, shows nothing at all. With a record, the cuts add up.
    """

    def __init__(self) -> None:
        self._marks: dict[str, float] = {}

    def weigh(self, names: Sequence[str], weights: Vector, max_byzantine: int) -> Vector:
        """Notes this exchange's weights, and returns them lowered for the f worst records."""
        marks = MEMORY * np.array([self._marks.get(name, 0.0) for name in names])
        marks += np.log(TOLERATED / weights.clip(1e-3, TOLERATED))
        self._marks = self._marks | dict(zip(names, marks.tolist(), strict=True))
        # Some honest site's record is as bad as the (f + 1)-th worst, so that much is no evidence.
        excess = (marks - honest_bound(marks, max_byzantine)).clip(0)
        return np.asarray(weights * np.exp(-excess))

    def save(self) -> dict[str, float]:
        return self._marks

    def restore(self, saved: dict[str, float]) -> None:
        self._marks = saved
