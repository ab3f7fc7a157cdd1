"""Scores of a classifier. A score that is undefined is None."""

from typing import TypeAlias

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector

Metrics: TypeAlias = dict[str, float | None]

# Clients report scores as histograms over the log-odds, in these bins.
SCORE_BINS = 1024
SCORE_RANGE = 10.0


def score(labels: Indices, probabilities: Matrix) -> Metrics:
    """Accuracy, F1 weighted by class, and AUC (of several classes, the mean of one against all)."""
    areas = [auc(labels == c, probabilities[:, c]) for c in _ranked(probabilities.shape[1])]
    return _summarise(_confusion(labels, probabilities), areas)


def auc(positive: np.ndarray, scores: Vector) -> float | None:
    """The chance that a positive row outscores a negative one, ties counting half."""
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


def tally_size(classes: int) -> int:
    return classes**2 + len(_ranked(classes)) * 2 * SCORE_BINS


def tally(labels: Indices, probabilities: Matrix) -> Vector:
    """Counts that add up across sites: the confusion matrix, then histograms of the scores."""
    parts = [_confusion(labels, probabilities).ravel()]
    for c in _ranked(probabilities.shape[1]):
        chance = probabilities[:, c].astype(np.float64).clip(1e-15, 1 - 1e-15)
        position = (np.log(chance / (1 - chance)) / SCORE_RANGE + 1) / 2
        bins = (position * SCORE_BINS).astype(int).clip(0, SCORE_BINS - 1)
        parts.append(np.bincount(bins + SCORE_BINS * (labels == c), minlength=2 * SCORE_BINS))
    return np.concatenate(parts, dtype=np.float64)


def score_tally(counts: Vector, classes: int) -> Metrics:
    areas: list[float | None] = []
    for negatives, positives in counts[classes**2 :].reshape(-1, 2, SCORE_BINS):
        pairs = negatives.sum() * positives.sum()
        beaten = negatives.cumsum() - negatives / 2
        areas.append(float(positives @ beaten / pairs) if pairs else None)
    return _summarise(counts[: classes**2].reshape(classes, classes), areas)


def _ranked(classes: int) -> range:
    """The classes that get an AUC of their own."""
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
