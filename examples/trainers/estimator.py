"""A scikit-learn estimator that learns by `partial_fit`."""

import numpy as np
from sklearn.linear_model import SGDClassifier

import robfed

DIGITS, PIXELS = np.arange(10), 64


class Estimator(robfed.Trainer):
    def __init__(self, data, epochs=2):
        self.epochs = epochs
        if data is not None:
            self.data = dict(np.load(data))
            self.rows = len(self.data["digits"])

    def initial(self):
        return {"coef": np.zeros((len(DIGITS), PIXELS)), "intercept": np.zeros(len(DIGITS))}

    def load(self, weights):
        model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.05)
        model.coef_, model.intercept_ = weights["coef"], weights["intercept"]
        model.classes_ = DIGITS
        return model

    def fit(self, weights, round):
        model = self.load(weights)
        for _ in range(self.epochs):
            model.partial_fit(self.data["pixels"], self.data["digits"], classes=DIGITS)
        return {"coef": model.coef_, "intercept": model.intercept_}

    def evaluate(self, weights):
        pixels, digits = self.data["test_pixels"], self.data["test_digits"]
        return {"accuracy": self.load(weights).score(pixels, digits)}
