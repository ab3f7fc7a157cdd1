"""What the default defence of trees remembers of each site."""

from collections.abc import Sequence

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Vector

# A weight under this, in one exchange, counts against a site. Unusual sites are often cut by half.
TOLERATED = 0.25

# The share of a site's record that outlasts an exchange. About half of it outlasts three rounds.
MEMORY = 0.97


class Reputation:
    """A record of the sites that the filter has weighed down.

    One exchange cuts liars only until they no longer stand out, and a single number, such as the
    change of the loss, shows nothing at all. With a record, the cuts add up.
    """

    def __init__(self) -> None:
        self._marks: dict[str, float] = {}

    def marks(self, names: Sequence[str]) -> Vector:
        """Returns how much counts against each site."""
        return np.array([self._marks.get(name, 0.0) for name in names])

    def note(self, names: Sequence[str], weights: Vector) -> None:
        """Adds one exchange's weights to the records."""
        marks = MEMORY * self.marks(names) + np.log(TOLERATED / weights.clip(1e-3, TOLERATED))
        self._marks = self._marks | dict(zip(names, marks.tolist(), strict=True))

    def standing(self, names: Sequence[str], max_byzantine: int) -> Vector:
        """Returns a weight for each site, which is 1 for all but the f worst records."""
        marks = self.marks(names)
        # Some honest site's record is as bad as the (f + 1)-th worst, so that much is no evidence.
        return np.asarray(np.exp(-(marks - honest_bound(marks, max_byzantine)).clip(0)))

    def save(self) -> dict[str, float]:
        return self._marks

    def restore(self, saved: dict[str, float]) -> None:
        self._marks = saved
