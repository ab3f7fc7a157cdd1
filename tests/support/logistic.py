"""A small logistic problem, and its pooled optimum."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from support.small import BASE, run, sites

L2 = 0.01


def federate(folder, rows, hands, *overrides):
    features, labels = rows
    base = BASE | {
        "data": {"test_fraction": 0.0, "label": "label"},
        "clients": {"sites": sites(folder, *((features[h], labels[h]) for h in hands))},
        "task": {"l2": L2},
    }
    result = run(folder / "run", *overrides, base=base)
    with np.load(result.folder / "model.npz") as model:
        return np.append(model["coef"], model["intercept"]), result


def with_ones(features):
    return np.column_stack([features, np.ones(len(features))])


def pooled_optimum(features, labels):
    fit = LogisticRegression(C=1 / (L2 * len(labels)), fit_intercept=False, tol=1e-12)
    return fit.set_params(solver="newton-cholesky").fit(with_ones(features), labels).coef_[0]
