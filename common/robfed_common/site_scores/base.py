"""What a site tells of a model's predictions: some scores, and a calibration curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.outcomes.base import Labels
from robfed_common.data.rows import Rows
from robfed_common.site_scores.scores import Estimate, Score

MAX_SCORES = 5
MAX_BINS = 10
# This many rows are needed for any figures at all, and for each bin that a curve starts with.
MIN_ROWS = 10


class Bin(NamedTuple):
    """A group of rows with similar predictions, with its mean prediction and mean outcome."""

    rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Assessment:
    """A site's scores and calibration curve for one model.

    `estimates` are in the order of the assessor's `scores`. None marks one that is withheld or
    undefined. `unscored` more rows had a cell that the model cannot take.
    """

    rows: int
    estimates: list[Estimate | None]
    curve: list[Bin]
    unscored: int = 0


@dataclass(frozen=True)
class Assessor(ABC):
    """Scores a model's predictions without revealing small counts.

    No count under `min_count` is in an assessment, or follows from its totals.
    """

    scores: ClassVar[tuple[Score, ...]]
    observed: ClassVar[Score]
    """What a calibration curve shows."""

    min_count: int
    event: int | None = field(default=None, kw_only=True)
    """The class that the scores are about, if that need not be the second of two."""

    def outcomes(self, rows: Rows) -> Labels:
        """Returns what the predictions of these rows are held to."""
        return 1 - rows.labels if self.event == 0 else rows.labels

    @abstractmethod
    def assess(self, labels: Labels, predictions: Matrix) -> Assessment:
        """Returns the scores and the calibration curve of these predictions.

        The labels must have passed `is_enough`, and the predictions `accepts`.
        """

    def accepts(self, predictions: Matrix) -> bool:
        return bool(np.isfinite(predictions).all())

    def is_enough(self, labels: Labels) -> bool:
        return len(labels) >= max(MIN_ROWS, self.min_count)

    def _may_show(self, observed: Vector) -> bool:
        """Returns whether these rows can be shown as a bin."""
        return len(observed) >= self.min_count

    def _observed(self, observed: Vector) -> Estimate:
        """Returns what a bin of these rows shows."""
        return Estimate.of_mean(observed)

    def _curve(self, predicted: Vector, observed: Vector, share: float = 1.0) -> list[Bin]:
        """Returns quantile bins, merged with their neighbours until each may be shown.

        Merging drops no row, so subtracting the bins from the totals reveals nothing. These rows
        are a `share` of the whole curve's rows.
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
        return [Bin(len(x), float(x.mean()), self._observed(y)) for x, y in bins]
