"""Each site's mix of labels, by which the defence knows what sums to expect of it."""

from collections.abc import Mapping, Sequence

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.data.schema import Schema
from robfed_common.data.spelling import likeness


class LabelMixes:
    """The share of each class in each site's rows, or in each group's, as the profiles have it.

    Where the label is a number, a mix has one entry: the mean of the standardised label.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._mixes: dict[str, list[float]] = {}

    def learn(self, profiles: Mapping[str, Sequence[Profile]]) -> None:
        self._mixes = {}
        for name, own in profiles.items():
            totals = sum(map(self._totals, own))
            rows = sum(each.rows for each in own) if self._schema.target else np.sum(totals)
            if rows:
                self._mixes[name] = np.divide(totals, rows).tolist()

    def of(self, names: Sequence[str]) -> Matrix:
        """Returns the sites' mixes, one in each row. A site that gave none has the usual mix."""
        classes = len(self._schema.classes)
        even = np.full(classes, 1 / classes) if classes else np.zeros(1)
        usual = np.mean([*self._mixes.values()], axis=0) if classes and self._mixes else even
        return np.array([self._mixes.get(name, usual) for name in names])

    def _totals(self, profile: Profile) -> Vector:
        """Returns the count of each class, or the sum of the standardised labels."""
        if agreed := self._schema.target:
            mean = profile.target[0].mean if profile.target else agreed.mean
            return np.array([profile.rows * (mean - agreed.mean) / agreed.deviation])
        names = self._schema.classes
        places = {likeness(name): at for at, name in enumerate(names)}
        exact, counts = {name: at for at, name in enumerate(names)}, np.zeros(len(names))
        for name, count in zip(profile.classes, profile.class_counts, strict=True):
            if (place := exact.get(name, places.get(likeness(name)))) is not None:
                counts[place] += count
        return counts

    def save(self) -> dict[str, list[float]]:
        return self._mixes

    def restore(self, saved: dict[str, list[float]]) -> None:
        self._mixes = saved
