"""A bilevel problem with a shared x: least squares, with a learned penalty for each feature."""

import numpy as np

import robfed


class Ridge(robfed.Problem):
    def __init__(self, setup):
        self.features, self.classes = setup.features, setup.classes

    def initial_model(self):
        return np.zeros(self.features * self.classes)

    def initial_outer(self, rows):
        return np.zeros(self.features)  # the logarithm of each penalty

    def upper(self, outer, model, rows):
        errors = rows.features @ model.reshape(-1, self.classes) - np.eye(self.classes)[rows.labels]
        gradient = rows.features.T @ errors / len(rows)
        return robfed.Value(0.5 * np.sum(errors**2) / len(rows), gradient.ravel())

    def lower(self, outer, model, rows):
        fit, ridge = self.upper(outer, model, rows), np.exp(outer).repeat(self.classes)
        costs = (0.5 * ridge * model**2).reshape(-1, self.classes).sum(axis=1)
        return robfed.Value(fit.loss + costs.sum(), fit.model_gradient + ridge * model, costs)

    def predict(self, model, features):
        odds = np.exp(features @ model.reshape(-1, self.classes))
        return odds / odds.sum(axis=1, keepdims=True)
