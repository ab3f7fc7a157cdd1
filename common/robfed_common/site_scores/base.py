"""What a site tells of a model's predictions: some scores, and a calibration curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.site_scores.scores import Estimate, Score
from robfed_common.data.outcomes.base import Labels

MAX_SCORES = 5
MAX_BINS = 10
# For any figures at all, and for each bin that a curve starts with.
MIN_ROWS = 10


class Bin(NamedTuple):
    """Rows with like predictions: their mean prediction, and their mean outcome."""

    rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Assessment:
    """`estimates` follow the assessor's `scores`. None is one that is withheld or undefined."""

    rows: int
    estimates: list[Estimate | None]
    curve: list[Bin]


@dataclass(frozen=True)
class Assessor(ABC):
    """No count under `min_count` is in an assessment, or follows from its totals."""

    scores: ClassVar[tuple[Score, ...]]
    observed: ClassVar[Score]
    """What a calibration curve shows."""

    min_count: int

    @abstractmethod
    def assess(self, labels: Labels, predictions: Matrix) -> Assessment:
        """The labels have passed `is_enough`, and the predictions `accepts`."""

    def accepts(self, predictions: Matrix) -> bool:
        return bool(np.isfinite(predictions).all())

    def is_enough(self, labels: Labels) -> bool:
        return len(labels) >= max(MIN_ROWS, self.min_count)

    def _may_show(self, observed: Vector) -> bool:
        """Whether these rows can be a bin."""
        return len(observed) >= self.min_count

    def _curve(self, predicted: Vector, observed: Vector, share: float = 1.0) -> list[Bin]:
        """Quantile bins, merged with their neighbours until each may be shown.

        Merging loses no row, so totals have no remainder to give back. These rows are a `share` of
        the whole curve's.
        """
        if not self._may_show(observed):
            return []
        order = np.argsort(predicted, kind="stable")
        predicted, observed = predicted[order], observed[order]
        count = max(min(len(order) // MIN_ROWS, int(share * MAX_BINS)), 1)
        quantiles = predicted[len(order) * np.arange(1, count) // count]
        starts = [0]
        for edge in predicted.searchsorted(quantiles).tolist():  # ties stay together
            if self._may_show(observed[starts[-1] : edge]) and self._may_show(observed[edge:]):
                starts.append(edge)
        bins = zip(np.split(predicted, starts[1:]), np.split(observed, starts[1:]), strict=True)
        return [Bin(len(x), float(x.mean()), Estimate.of_mean(y)) for x, y in bins]
