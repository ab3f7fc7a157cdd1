"""The loss that trees are fitted to. Scores are (outputs, rows)."""

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector, sigmoid
from robfed_common.data.schema import Schema


class Loss:
    """The squared error of a standardised number."""

    outputs = 1

    def predictions(self, scores: Matrix) -> Matrix:
        return scores.T.copy()

    def derivatives(self, scores: Matrix, labels: Indices) -> tuple[Matrix, Matrix]:
        """Returns each row's gradient and Hessian in each score."""
        return scores - labels, np.ones_like(scores)

    def values(self, scores: Matrix, labels: Indices) -> Vector:
        return np.asarray((scores[0] - labels) ** 2 / 2)


class Logistic(Loss):
    """The cross-entropy of two classes. The score is the log-odds of the second."""

    def predictions(self, scores: Matrix) -> Matrix:
        return np.column_stack([sigmoid(-scores[0]), sigmoid(scores[0])])

    def derivatives(self, scores: Matrix, labels: Indices) -> tuple[Matrix, Matrix]:
        chances = sigmoid(scores)
        return chances - labels, chances * (1 - chances)

    def values(self, scores: Matrix, labels: Indices) -> Vector:
        return np.asarray(np.logaddexp(0, scores[0]) - labels * scores[0])


class Softmax(Loss):
    """The cross-entropy of more classes, each with its own score."""

    def __init__(self, classes: int) -> None:
        self.outputs = classes

    def predictions(self, scores: Matrix) -> Matrix:
        return np.exp(_log_chances(scores)).T

    def derivatives(self, scores: Matrix, labels: Indices) -> tuple[Matrix, Matrix]:
        chances = np.exp(_log_chances(scores))
        return chances - (labels == np.arange(self.outputs)[:, None]), chances * (1 - chances)

    def values(self, scores: Matrix, labels: Indices) -> Vector:
        return np.asarray(-_log_chances(scores)[labels, np.arange(len(labels))])


def loss_of(schema: Schema) -> Loss:
    if schema.target:
        return Loss()
    return Logistic() if len(schema.classes) == 2 else Softmax(len(schema.classes))


def _log_chances(scores: Matrix) -> Matrix:
    shifted = scores - scores.max(axis=0)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=0)))
