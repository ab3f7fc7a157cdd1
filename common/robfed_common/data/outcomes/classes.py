"""An outcome that is one of some classes, and a classifier's scores."""

from collections.abc import Iterator, Sequence

import numpy as np

from robfed_common.aggregation.weights import cap_weights
from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.data.outcomes.base import Labels, Metrics, Outcome
from robfed_common.data.outcomes.believed import SiteScore, believed, telling
from robfed_common.data.outcomes.blurring import in_runs, without_small_cells, without_small_labels
from robfed_common.data.profile import Profile
from robfed_common.data.records import MISSING, Categorical, Records
from robfed_common.data.spelling import listing, quote
from robfed_common.errors import InputError
from robfed_common.text import spreadsheet_safe

# Clients report scores as histograms over the log-odds, in these bins.
SCORE_BINS = 1024
SCORE_RANGE = 10.0

_METRICS = ("accuracy", "f1", "auc")


class Classes(Outcome):
    """An outcome that is one of several classes.

    Labels are indices into `names`, and predictions are each class's probability.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.size = names, len(names)
        self.tally_size = self.size**2 + len(_ranked(self.size)) * 2 * SCORE_BINS

    def encode(self, records: Records) -> Labels:
        """Returns each row's index into `names`."""
        if records.labels is None:
            raise InputError(f"{records.origin} has no labels. Name their column in data.label.")
        if not isinstance(records.labels, Categorical):
            raise InputError(f"{records.origin} has numbers for labels. See data.label_type.")
        labels = records.labels.matched(self.names, f"{records.origin}: label")
        if (labels == MISSING).any():
            row = int(labels.argmin())
            where, code = f"{records.origin}, row {records.numbers[row]}", records.labels.codes[row]
            if code == MISSING:
                raise InputError(f"{where} has no label. Fill it in or remove the row.")
            raise InputError(
                f"{where}: the label {quote(records.labels.values[code])} is not one of the "
                f"classes {listing(self.names)}. Map it in data.labels, or list every class in "
                "data.classes."
            )
        return labels.astype(np.intp)

    def score(self, labels: Labels, predictions: Matrix) -> Metrics:
        """Returns accuracy, F1 weighted by class, and AUC (one against all if multi-class)."""
        areas = [auc(labels == c, predictions[:, c]) for c in _ranked(self.size)]
        return _summarise(_confusion(labels, predictions), areas)

    def tally(self, labels: Labels, predictions: Matrix) -> Vector:
        """Returns the confusion matrix, then histograms of the scores."""
        return self.guarded_tally(labels, predictions, 1, 0)

    def guarded_tally(
        self, labels: Labels, predictions: Matrix, min_count: int, seed: int
    ) -> Vector:
        """Rounds small counts at random, and gives neighbouring rows one score."""
        random = np.random.default_rng(seed)
        kept = without_small_labels(labels, min_count, random)
        labels, predictions = labels[kept], predictions[kept]
        parts = [without_small_cells(_confusion(labels, predictions), min_count, random).ravel()]
        for c in _ranked(self.size):
            chance = predictions[:, c].astype(np.float64).clip(1e-15, 1 - 1e-15)
            position = ((np.log(chance / (1 - chance)) / SCORE_RANGE + 1) / 2).clip(0, 1)
            for side in labels != c, labels == c:
                bins = (in_runs(position[side], min_count, random) * SCORE_BINS).astype(int)
                parts.append(np.bincount(bins.clip(max=SCORE_BINS - 1), minlength=SCORE_BINS))
        return np.concatenate(parts, dtype=np.float64)

    def score_tallies(self, tallies: Sequence[Vector], max_byzantine: int) -> Metrics:
        """Pools the sites' tallies, but keeps each metric among those of the less extreme sites."""
        tallies = [each.astype(np.float64) for each in tallies if each[: self.size**2].any()]
        if len(tallies) <= 2 * max_byzantine:
            return dict.fromkeys(_METRICS)

        def trim(name: str, sites: Sequence[SiteScore]) -> float | None:
            values = [0.5 if own is None else own for own, _ in sites]
            ranked = sorted(telling(sites, max_byzantine), key=values.__getitem__)
            kept = [tallies[site] for site in ranked[max_byzantine:-max_byzantine]]
            return self._pooled_scores(kept, max_byzantine)[name]

        rows = [each[: self.size**2].sum() for each in tallies]
        return believed(tallies, rows, self._pooled_scores, trim, max_byzantine)

    def constant_prediction(self, labels: Labels) -> Vector:
        return np.bincount(labels, minlength=self.size) / len(labels)

    def balance(self, profile: Profile) -> float:
        """Returns the Gini impurity, as a share of the most that it can be."""
        impurity = 1 - sum((count / profile.rows) ** 2 for count in profile.class_counts)
        return min(impurity / (1 - 1 / self.size), 1.0)

    def flip(self, labels: Labels) -> Labels:
        return self.size - 1 - labels

    def decide(self, predictions: Matrix) -> Labels:
        return np.asarray(predictions.argmax(axis=1))

    def spell(self, labels: Labels) -> list[str]:
        cells = [spreadsheet_safe(name) for name in self.names]
        return [cells[label] for label in labels.tolist()]

    def table(self, predictions: Matrix) -> Iterator[list[str]]:
        yield ["prediction", *(f"p_{name}" for name in self.names)]
        for best, chances in zip(self.spell(self.decide(predictions)), predictions, strict=True):
            yield [best, *(f"{chance:.8g}" for chance in chances.tolist())]

    def _pooled_scores(self, tallies: Sequence[Vector], max_byzantine: int = 0) -> Metrics:
        if max_byzantine == 0:
            return self._score_tally(np.asarray(sum(tallies)))
        rows = np.array([counts[: self.size**2].sum() for counts in tallies])
        # A liar's histograms need not add up to its confusion matrix, so all it sent is counted.
        totals = np.array([counts.sum() for counts in tallies])
        return self._score_tally(cap_weights(rows, max_byzantine) / totals @ np.array(tallies))

    def _score_tally(self, counts: Vector) -> Metrics:
        areas: list[float | None] = []
        for negatives, positives in counts[self.size**2 :].reshape(-1, 2, SCORE_BINS):
            pairs = negatives.sum() * positives.sum()
            beaten = negatives.cumsum() - negatives / 2
            areas.append(float(positives @ beaten / pairs) if pairs else None)
        return _summarise(counts[: self.size**2].reshape(self.size, self.size), areas)


def auc(positive: np.ndarray, scores: Vector) -> float | None:
    """Returns the chance that a positive row outscores a negative one, ties counting half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


def _ranked(classes: int) -> range:
    """Returns the classes that get an AUC of their own."""
    return range(1, 2) if classes == 2 else range(classes)


def _confusion(labels: Indices, probabilities: Matrix) -> Indices:
    classes = probabilities.shape[1]
    cells = labels.astype(np.int64) * classes + probabilities.argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _summarise(confusion: Matrix | Indices, areas: list[float | None]) -> Metrics:
    total, hits = confusion.sum(), confusion.diagonal()
    if total == 0:
        return {"accuracy": None, "f1": None, "auc": None}
    actual, either = confusion.sum(axis=1), confusion.sum(axis=1) + confusion.sum(axis=0)
    f1 = np.divide(2 * hits, either, out=np.zeros(len(hits)), where=either > 0)
    defined = [area for area in areas if area is not None]
    return {
        "accuracy": float(hits.sum() / total),
        "f1": float(f1 @ actual / total),
        "auc": float(np.mean(defined)) if defined else None,
    }
