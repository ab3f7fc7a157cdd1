"""The chance that each of a site's labels is right, given a model's beliefs.

The site estimates its own label noise by expectation maximisation: first as one rate, then as a
table of which class is mistaken for which. One rate alone fails when the mistakes are systematic.
"""

import numpy as np

from robfed_common.arrays import Indices, Matrix, Vector, sigmoid
from robfed_common.data.rows import Rows

ITERATIONS = 10
FIRST_GUESS = 0.3

# Weights that jump straight to the estimate make the model's momentum overshoot.
DAMPING = 0.3


def refit_weights(outer: Vector, probabilities: Matrix, train: Rows) -> Vector:
    """Returns x after moving these rows' weights, sigmoid(x), towards `chance_right`."""
    moved, slots = outer.astype(np.float64), slice(None) if train.slots is None else train.slots
    # Move further in a minibatch, since each row is drawn seldom.
    damping = min(DAMPING * (len(outer) / len(train)) ** 0.5, 1)
    weights = sigmoid(moved[slots])
    weights += damping * (chance_right(probabilities, train.labels) - weights)
    weights = weights.clip(1e-12, 1 - 1e-12)
    moved[slots] = np.log(weights / (1 - weights))
    return moved


def chance_right(probabilities: Matrix, labels: Indices) -> Vector:
    """Returns the chance that each row's label is right: (classes, rows), (rows,) -> (rows,)."""
    classes, rows = probabilities.shape
    labelled = labels, np.arange(rows)
    belief, rate = probabilities[labelled], FIRST_GUESS
    for _ in range(ITERATIONS):
        right = belief * (1 - rate)
        right /= right + (1 - belief) * rate / (classes - 1)
        rate = float(rows - right.sum() + 1) / (rows + 2)

    # `mistakes` is indexed [true, given]. The single rate serves as a prior that is worth one row
    # of each class.
    prior = np.full((classes, classes), rate / (classes - 1), probabilities.dtype)
    np.fill_diagonal(prior, 1 - rate)
    mistakes, given = prior, np.eye(classes, dtype=probabilities.dtype)[labels]
    for _ in range(ITERATIONS):
        truth = probabilities * mistakes[:, labels]
        truth /= truth.sum(axis=0)
        counts = truth @ given + prior
        mistakes = counts / counts.sum(axis=1, keepdims=True)
    return np.asarray(truth[labelled])
