"""The interface of an outcome: a class, a number or a time to an event."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.profile import Profile
from robfed_common.data.records import Records

Labels: TypeAlias = NDArray[Any]

# A score that is undefined is None.
Metrics: TypeAlias = dict[str, float | None]


class Outcome(ABC):
    """As the sites have agreed on it. `predictions` are (rows, size), from `Problem.predict`."""

    size: int
    tally_size: int

    @abstractmethod
    def encode(self, records: Records) -> Labels: ...

    @abstractmethod
    def score(self, labels: Labels, predictions: Matrix) -> Metrics: ...

    @abstractmethod
    def tally(self, labels: Labels, predictions: Matrix) -> Vector:
        """Counts that add up across sites, from which `score_tallies` gives the scores."""

    @abstractmethod
    def score_tallies(self, tallies: Sequence[Vector], max_byzantine: int) -> Metrics:
        """The pooled scores, kept within the honest sites' range."""

    @abstractmethod
    def constant_prediction(self, labels: Labels) -> Vector:
        """The best that ignores every feature."""

    @abstractmethod
    def balance(self, profile: Profile) -> float:
        """From 0 for a site whose labels are all alike, to 1 for the most varied."""

    @abstractmethod
    def flip(self, labels: Labels) -> Labels:
        """Each label's opposite."""

    @abstractmethod
    def decide(self, predictions: Matrix) -> Labels:
        """The likeliest label of each row."""

    @abstractmethod
    def spell(self, labels: Labels) -> list[str]:
        """As a spreadsheet's cells."""

    @abstractmethod
    def table(self, predictions: Matrix) -> Iterable[list[str]]:
        """A header, then the cells of each row's prediction."""
