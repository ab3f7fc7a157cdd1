"""A single-level problem: a linear support-vector machine, each class against the rest."""

import numpy as np
from scipy.special import softmax

import robfed


class SquaredHinge(robfed.Problem):
    def __init__(self, setup, l2=0.01):
        self.features, self.classes, self.l2 = setup.features, setup.classes, l2
        self.convexity = l2  # lets the audit prove that a client has lied

    def initial_model(self):
        return np.zeros(self.features * self.classes)

    def lower(self, outer, model, rows):
        signs = 2 * np.eye(self.classes)[rows.labels] - 1
        shortfalls = np.maximum(1 - signs * (rows.features @ model.reshape(-1, self.classes)), 0)
        loss = 0.5 * np.sum(shortfalls**2) / len(rows) + 0.5 * self.l2 * model @ model
        gradient = -(rows.features.T @ (signs * shortfalls)).ravel() / len(rows)
        return robfed.Value(loss, gradient + self.l2 * model)

    def predict(self, model, features):
        return softmax(features @ model.reshape(-1, self.classes), axis=1)
