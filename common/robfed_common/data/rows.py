"""Rows as a model takes them."""

from dataclasses import dataclass

from robfed_common.arrays import Features, Indices


@dataclass(frozen=True)
class Rows:
    """`features` is (rows, width); `labels` holds each row's index into the agreed classes.

    `slots` is set only where one shared vector has an entry for every row of the federation: it
    gives each row's place there.
    """

    features: Features
    labels: Indices
    slots: Indices | None = None

    def __len__(self) -> int:
        return len(self.labels)
