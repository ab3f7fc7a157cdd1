"""The interface of an outcome: a class, a number or a time to an event."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.data.records import Records

Labels: TypeAlias = NDArray[Any]

# A score that is undefined is None.
Metrics: TypeAlias = dict[str, float | None]


class Outcome(ABC):
    """The kind of label that the sites have agreed on, with how to encode and score it.

    `predictions` are (rows, size), from `Problem.predict`.
    """

    size: int
    tally_size: int

    @abstractmethod
    def encode(self, records: Records) -> Labels: ...

    @abstractmethod
    def score(self, labels: Labels, predictions: Matrix) -> Metrics: ...

    @abstractmethod
    def tally(self, labels: Labels, predictions: Matrix) -> Vector:
        """Returns counts that add up across sites, from which `score_tallies` gives the scores."""

    def guarded_tally(
        self, labels: Labels, predictions: Matrix, min_count: int, seed: int
    ) -> Vector:
        """Returns a tally in which no count is small, and no single row shows."""
        is_enough = len(labels) >= min_count
        return self.tally(labels, predictions) if is_enough else np.zeros(self.tally_size)

    @abstractmethod
    def score_tallies(self, tallies: Sequence[Vector], max_byzantine: int) -> Metrics:
        """Returns the pooled scores, kept within the honest sites' range."""

    @abstractmethod
    def constant_prediction(self, labels: Labels) -> Vector:
        """Returns the best prediction that ignores every feature."""

    @abstractmethod
    def balance(self, profile: Profile) -> float:
        """Returns how varied a site's labels are: 0 if all are alike, and 1 for the most varied."""

    @abstractmethod
    def flip(self, labels: Labels) -> Labels:
        """Returns each label's opposite."""

    @abstractmethod
    def decide(self, predictions: Matrix) -> Labels:
        """Returns the likeliest label of each row."""

    @abstractmethod
    def spell(self, labels: Labels) -> list[str]:
        """Returns the labels as text for a spreadsheet's cells."""

    @abstractmethod
    def table(self, predictions: Matrix) -> Iterable[list[str]]:
        """Returns a header, then the cells of each row's prediction."""
