"""What a site tells of a model's predictions: some scores, and a calibration curve."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.outcomes.base import Labels
from robfed_common.data.persons import count_holders
from robfed_common.data.rows import Rows
from robfed_common.site_scores.scores import Estimate, Score

MAX_SCORES = 5
MAX_BINS = 10
# This many persons are needed for any figures, and as many rows for each bin that a curve starts
# with.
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

    No count under `min_count` is in an assessment, or follows from its totals. It is `persons`
    that are counted, and errors allow for their several rows. By default each row is a person.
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

    def assess(
        self, labels: Labels, predictions: Matrix, persons: Indices | None = None
    ) -> Assessment:
        """Returns the scores and the calibration curve of these predictions.

        The labels must have passed `is_enough`, and the predictions `accepts`.
        """
        return self._assess(labels, predictions, _or_rows(persons, labels))

    def accepts(self, predictions: Matrix) -> bool:
        return bool(np.isfinite(predictions).all())

    def is_enough(self, labels: Labels, persons: Indices | None = None) -> bool:
        persons = _or_rows(persons, labels)
        is_large = len(np.unique(persons)) >= max(MIN_ROWS, self.min_count)
        return is_large and self._has_outcomes(labels, persons)

    @abstractmethod
    def _assess(self, labels: Labels, predictions: Matrix, persons: Indices) -> Assessment: ...

    def _has_outcomes(self, labels: Labels, persons: Indices) -> bool:
        """Returns whether enough persons have each outcome that the scores rest on."""
        return True

    def _are_common(self, persons: Indices, *kinds: Any) -> bool:
        """Returns whether `min_count` persons have a row of each kind. A kind flags rows."""
        return all(count_holders(flags, persons) >= self.min_count for flags in kinds)

    def _may_show(self, observed: Vector, persons: Indices) -> bool:
        """Returns whether these rows can be shown as a bin."""
        return self._are_common(persons, slice(None))

    def _observed(self, observed: Vector, persons: Indices) -> Estimate:
        """Returns what a bin of these rows shows."""
        return Estimate.of_mean(observed, persons)

    def _curve(
        self, predicted: Vector, observed: Vector, persons: Indices, share: float = 1.0
    ) -> list[Bin]:
        """Returns quantile bins, merged with their neighbours until each may be shown.

        Merging drops no row, so subtracting the bins from the totals reveals nothing. These rows
        are a `share` of the whole curve's rows.
        """
        if not self._may_show(observed, persons):
            return []
        order = np.argsort(predicted, kind="stable")
        predicted, observed, persons = predicted[order], observed[order], persons[order]
        count = max(min(len(order) // MIN_ROWS, int(share * MAX_BINS)), 1)
        quantiles = predicted[len(order) * np.arange(1, count) // count]
        starts = [0]
        for edge in predicted.searchsorted(quantiles).tolist():  # ties stay together
            sides = slice(starts[-1], edge), slice(edge, None)
            if all(self._may_show(observed[side], persons[side]) for side in sides):
                starts.append(edge)
        bins = (np.split(each, starts[1:]) for each in (predicted, observed, persons))
        return [
            Bin(len(x), float(x.mean()), self._observed(y, own))
            for x, y, own in zip(*bins, strict=True)
        ]


def _or_rows(persons: Indices | None, labels: Labels) -> Indices:
    return np.arange(len(labels)) if persons is None else persons
