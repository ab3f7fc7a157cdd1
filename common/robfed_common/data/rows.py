"""Rows as a model takes them."""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Features, Indices


@dataclass(frozen=True)
class Rows:
    """Encoded rows, as a problem takes them.

    `features` is (rows, width). `labels` holds each row's index into the agreed classes, or its
    standardised number.

    `slots` gives each row's place in an x that has entries for more rows than these. `seed` is set
    for a minibatch alone, and is for whatever training draws at random, such as dropout.

    `persons` numbers each row's person, where `data.group` names them.
    """

    features: Features
    labels: Indices
    slots: Indices | None = None
    seed: int | None = None
    persons: Indices | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def clusters(self) -> Indices | None:
        """The person of each row of `features`."""
        return self.persons

    def one_per_person(self, random: np.random.Generator) -> "Rows":
        """Draws one row of each person."""
        if self.persons is None:
            return self
        order = random.permutation(len(self))
        return self.take(np.sort(order[np.unique(self.persons[order], return_index=True)[1]]))

    def minibatch(self, size: int, random: np.random.Generator) -> "Rows":
        """Draws `size` rows without replacement, or all of them if there are no more than that."""
        chosen = np.sort(random.choice(len(self), min(size, len(self)), replace=False))
        return self.take(chosen, int(random.integers(2**62)))

    def take(self, chosen: Indices, seed: int | None = None) -> "Rows":
        slots = chosen if self.slots is None else self.slots[chosen]
        persons = None if self.clusters is None else self.clusters[chosen]
        return Rows(self.features[chosen], self.labels[chosen], slots, seed, persons)
