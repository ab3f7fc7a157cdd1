"""A bilevel problem with a private x: each client learns a weight for each of its own rows."""

import numpy as np
from scipy.special import expit, softmax

import robfed


class RowWeights(robfed.Problem):
    private_outer = True

    def __init__(self, setup):
        self.features, self.classes = setup.features, setup.classes

    def initial_model(self):
        return np.zeros(self.features * self.classes)

    def initial_outer(self, rows):
        return np.zeros(rows)  # the log-odds of each weight

    def upper(self, outer, model, rows):
        return self.squared_error(np.ones(len(rows)), model, rows)._replace(outer_gradient=None)

    def lower(self, outer, model, rows):
        weights = expit(outer)
        loss, gradient, in_weights = self.squared_error(weights, model, rows)
        in_outer = in_weights * weights * (1 - weights)
        return robfed.Value(loss + 0.005 * model @ model, gradient + 0.01 * model, in_outer)

    def squared_error(self, weights, model, rows):
        errors = rows.features @ model.reshape(-1, self.classes) - np.eye(self.classes)[rows.labels]
        losses = 0.5 * np.sum(errors**2, axis=1) / len(rows)
        gradient = rows.features.T @ (weights[:, None] * errors) / len(rows)
        return robfed.Value(weights @ losses, gradient.ravel(), losses)

    def predict(self, model, features):
        return softmax(features @ model.reshape(-1, self.classes), axis=1)
