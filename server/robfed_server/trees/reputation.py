"""What the default defence of trees remembers of each site, and the weights that follow."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import clip_factors
from robfed_common.trees.growth import STATISTICS
from robfed_server.trees.strain import usual

Subject: TypeAlias = Literal["cuts", "leaves"]

# What the latest exchange counts for in a record. A round has several on cuts, and one on leaves.
RATES = {"cuts": 0.05, "leaves": 0.2}

# One exchange counts for no more than this many times the usual strain, so that it fades in time.
MOST_STRAIN = 1000.0

# A site is trusted fully up to this many times the usual record.
TOLERANCE = 1.25

# With less trust than this, a site's claim of rows is doubted too. Unusual sites often have half.
DISTRUSTED = 0.25

_BLANK = np.ones((len(RATES), STATISTICS))


class Reputation:
    """Each site's running mean strain in each statistic, on cuts and on leaves.

    Chance averages out over the rounds, and a lie does not. Leaves are kept apart, or a lie about
    them alone would be lost among the far more numerous cuts.
    """

    def __init__(self) -> None:
        self._records: dict[str, Matrix] = {}

    def note(self, names: Sequence[str], subject: Subject, strains: Matrix) -> None:
        """Adds one exchange's (sites, statistics) strains to the records."""
        records = self._of(names)
        own = records[:, list(RATES).index(subject)]
        own += RATES[subject] * (strains.clip(max=MOST_STRAIN) - own)
        self._records.update(zip(names, records, strict=True))

    def doubts(self, names: Sequence[str]) -> Vector:
        """Returns the worst entry of each site's record."""
        return np.asarray(self._of(names).max(axis=(1, 2)).clip(1))

    def weights(self, names: Sequence[str], max_byzantine: int) -> tuple[Vector, Vector]:
        """Returns the *trust* in each site's residuals, and the *standing* of its rows.

        Trust falls as one over the strain. That is the best weight for a site that is merely noisy,
        and by it a larger lie moves the total less. Standing is 1 for all but at most f sites.
        """
        doubts = self.doubts(names)
        trust = clip_factors(doubts, TOLERANCE * usual(doubts, max_byzantine))
        least = min(DISTRUSTED, -honest_bound(-trust, max_byzantine))
        return trust, (trust / least).clip(max=1) ** 2

    def _of(self, names: Sequence[str]) -> Matrix:
        return np.array([self._records.get(name, _BLANK) for name in names])

    def save(self) -> dict[str, list[list[float]]]:
        return {name: record.tolist() for name, record in self._records.items()}

    def restore(self, saved: dict[str, list[list[float]]]) -> None:
        self._records = {name: np.array(record) for name, record in saved.items()}
