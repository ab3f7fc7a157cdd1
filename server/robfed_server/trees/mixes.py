"""Each site's mix of labels, by which the defence knows what sums to expect of it."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import likeness

# Where the label is a number, the bands between these standardised values stand in for classes.
BAND_EDGES = (-1.5, -0.5, 0.5, 1.5)


class LabelMixes:
    """The share of each class in each site's rows, or in each group's, as the profiles have it."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._counts: dict[str, list[float]] = {}

    def learn(self, profiles: Mapping[str, Sequence[Profile]]) -> None:
        counts = {name: np.sum(list(map(self._count, own)), 0) for name, own in profiles.items()}
        self._counts = {name: each.tolist() for name, each in counts.items() if each.any()}

    def of(self, names: Sequence[str]) -> Matrix:
        """Returns (sites, classes) shares. A site that gave no counts has the usual mix."""
        known = {name: np.divide(each, sum(each)) for name, each in self._counts.items()}
        classes = len(self._schema.classes) or len(BAND_EDGES) + 1
        usual = np.mean([*known.values()] or [np.full(classes, 1 / classes)], axis=0)
        return np.array([known.get(name, usual) for name in names])

    def _count(self, profile: Profile) -> Vector:
        if (agreed := self._schema.target) is None:
            names = self._schema.classes
            places = {likeness(name): at for at, name in enumerate(names)}
            exact, counts = {name: at for at, name in enumerate(names)}, np.zeros(len(names))
            for name, count in zip(profile.classes, profile.class_counts, strict=True):
                if (place := exact.get(name, places.get(likeness(name)))) is not None:
                    counts[place] += count
            return counts
        if not profile.target:
            return np.zeros(len(BAND_EDGES) + 1)
        # A profile has only the label's mean and deviation, so the label is taken to be normal.
        own = profile.target[0]
        mean, deviation = (own.mean - agreed.mean) / agreed.deviation, own.deviation
        normal = NormalDist(mean, max(deviation / agreed.deviation, 1e-9))
        return np.asarray(profile.rows * np.diff([0, *map(normal.cdf, BAND_EDGES), 1]))

    def save(self) -> dict[str, list[float]]:
        return self._counts

    def restore(self, saved: dict[str, list[float]]) -> None:
        self._counts = saved
