"""An outcome that is a number, and a regression's scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from robfed_common.aggregation.weights import cap_weights
from robfed_common.arrays import Matrix, Vector
from robfed_common.data.outcomes.base import Labels, Metrics, Outcome
from robfed_common.data.outcomes.believed import SiteScore, believed
from robfed_common.data.profile import Profile
from robfed_common.data.records import Categorical, Records
from robfed_common.errors import InputError

# A tally must be whole numbers, so each sum travels as fixed-point digits. They add up with no
# carrying, and are small enough for float32 and for a secure sum.
_BASE = 2.0**16
_PLACES = _BASE ** np.arange(-3, 5)
_LARGEST_SUM = _PLACES[-1] * _BASE / 2

_METRICS = ("rmse", "mae", "r2")


@dataclass(frozen=True)
class Numbers(Outcome):
    """An outcome that is a number.

    Labels and predictions are standardised. Scores and cells are in the file's units.
    """

    mean: float
    deviation: float

    size = 1
    tally_size = 6 * len(_PLACES)

    def encode(self, records: Records) -> Labels:
        if records.labels is None:
            absent = f"{records.origin} has no labels. Name their column in data.label."
            raise InputError(" ".join(records.inspection.findings) or absent)
        if isinstance(records.labels, Categorical):
            raise InputError(f"{records.origin} has classes for labels. See data.label_type.")
        if (lacking := np.isnan(records.labels)).any():
            where = f"{records.origin}, row {records.numbers[lacking.argmax()]}"
            raise InputError(f"{where} has no label. Fill it in or remove the row.")
        return (records.labels - self.mean) / self.deviation

    def decode(self, labels: Labels) -> Vector:
        """Converts standardised labels back to the file's units."""
        return self.mean + self.deviation * labels.astype(np.float64)

    def score(self, labels: Labels, predictions: Matrix) -> Metrics:
        errors = self.decide(predictions).astype(np.float64) - labels
        with np.errstate(all="ignore"):
            return self._metrics((errors**2).mean(), np.abs(errors).mean(), labels.var(dtype=float))

    def tally(self, labels: Labels, predictions: Matrix) -> Vector:
        """Returns six sums over the rows, as fixed-point digits.

        They are of 1, error², |error|, the label's positive and negative parts, and label².
        """
        labels = labels.astype(np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(self.decide(predictions) - labels)
            terms = errors**2, errors, np.maximum(labels, 0), np.maximum(-labels, 0), labels**2
            sums = np.fmin([len(labels), *map(np.sum, terms)], _LARGEST_SUM)
        return np.asarray(sums[:, None] // _PLACES % _BASE).ravel()

    def score_tallies(self, tallies: Sequence[Vector], max_byzantine: int) -> Metrics:
        """Pools the sites' tallies, but keeps each metric among those of the less extreme sites."""
        rows = [float(each[: len(_PLACES)] @ _PLACES) for each in tallies]

        def trim(name: str, _: Sequence[SiteScore]) -> float | None:
            return self._trimmed(tallies, max_byzantine)[name]

        return believed(tallies, rows, self._trimmed, trim, max_byzantine)

    def _trimmed(self, tallies: Sequence[Vector], max_byzantine: int = 0) -> Metrics:
        """Returns the metrics, with each mean a trimmed mean over the sites.

        R² compares two such means.
        """
        sums = np.reshape(tallies, (-1, 6, len(_PLACES))) @ _PLACES
        sums = sums[sums[:, 0] >= 1]
        if len(sums) <= 2 * max_byzantine:
            return dict.fromkeys(_METRICS)
        rows = sums[:, 0]
        means = np.where(sums < _LARGEST_SUM, sums / rows[:, None], np.inf)
        _, squared, absolute, _, _, squares = means.T
        centres = (sums[:, 3] - sums[:, 4]) / rows

        def pooled(values: Vector) -> float:
            kept = np.argsort(values, kind="stable")[max_byzantine : len(values) - max_byzantine]
            return float(cap_weights(rows[kept], max_byzantine) @ values[kept])

        variance = pooled(squares - centres**2 + (centres - pooled(centres)) ** 2)
        return self._metrics(pooled(squared), pooled(absolute), variance)

    def constant_prediction(self, labels: Labels) -> Vector:
        return np.array([labels.mean()])

    def balance(self, profile: Profile) -> float:
        return min(profile.target[0].deviation / self.deviation, 1.0)

    def flip(self, labels: Labels) -> Labels:
        """Mirrors each label about the agreed mean."""
        return -labels

    def decide(self, predictions: Matrix) -> Labels:
        if predictions.shape[1:] != (1,):
            raise InputError(f"`predict` gave shape {predictions.shape}; it must be (rows, 1).")
        return predictions[:, 0]

    def spell(self, labels: Labels) -> list[str]:
        return [f"{value:.12g}" for value in self.decode(labels).tolist()]

    def table(self, predictions: Matrix) -> Iterator[list[str]]:
        yield ["prediction"]
        yield from ([cell] for cell in self.spell(self.decide(predictions)))

    def _metrics(self, squared: float, absolute: float, variance: float) -> Metrics:
        """Returns RMSE, MAE and R². R² is None for labels that differ by no more than rounding."""
        if not np.isfinite(squared + absolute):
            return dict.fromkeys(_METRICS)
        return {
            "rmse": float(self.deviation * np.sqrt(squared)),
            "mae": float(self.deviation * absolute),
            "r2": float(1 - squared / variance) if 1e-12 < variance < np.inf else None,
        }
