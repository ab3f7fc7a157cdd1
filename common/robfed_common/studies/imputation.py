"""Multiple imputation by chained equations, at one site (van Buuren, 2018).

Every draw takes the conditional model's parameters anew, or Rubin's intervals would be too narrow.
scikit-learn's `IterativeImputer` does not, and has no model for categories.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Matrix, Vector
from robfed_common.data.records import MISSING

SWEEPS = 5  # as in the R package mice
# The variance of the prior on a logistic model's coefficients. It keeps them finite.
PRIOR_VARIANCE = 25.0


def is_missing(cells: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the gaps in a column of numbers, or of indices into categories."""
    return np.isnan(cells) if cells.dtype.kind == "f" else np.asarray(cells == MISSING)


def impute(
    columns: Mapping[str, NDArray[Any]], known: Matrix, random: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """Returns the columns with their gaps drawn, given each other and the `known` predictors."""
    gaps = {name: is_missing(cells) for name, cells in columns.items()}
    filled = {name: cells.copy() for name, cells in columns.items()}
    for name, cells in filled.items():
        cells[gaps[name]] = random.choice(cells[~gaps[name]], gaps[name].sum())
    open_names = [name for name in columns if gaps[name].any()]
    for name in open_names * (SWEEPS if open_names[1:] else 1):
        others = (_encoded(cells) for other, cells in filled.items() if other != name)
        predictors, is_gap = _standardised(np.column_stack([known, *others])), gaps[name]
        seen = filled[name][~is_gap]
        is_class = seen.dtype.kind != "f" or len(np.unique(seen)) <= 2
        draw = _draw_classes if is_class else _draw_numbers
        filled[name][is_gap] = draw(predictors[~is_gap], seen, predictors[is_gap], random)
    return filled


def _draw_numbers(given: Matrix, seen: Vector, wanted: Matrix, random: np.random.Generator) -> Any:
    """Draws from the posterior of a normal linear model, under a flat prior."""
    centres, mean = given.mean(axis=0), seen.mean()
    left, sizes, right = np.linalg.svd(given - centres, full_matrices=False)
    rank = int((sizes > 1e-7 * sizes.max()).sum())
    fitted = left[:, :rank].T @ (seen - mean)
    residuals = seen - mean - left[:, :rank] @ fitted
    deviation = np.sqrt(residuals @ residuals / random.chisquare(max(len(seen) - rank - 1, 1)))
    slopes = right[:rank].T @ (random.normal(fitted, deviation) / sizes[:rank])
    intercept = random.normal(mean, deviation / np.sqrt(len(seen)))
    return random.normal(intercept + (wanted - centres) @ slopes, deviation)


def _draw_classes(
    given: Matrix, seen: NDArray[Any], wanted: Matrix, random: np.random.Generator
) -> Any:
    """Draws from a logistic model that is fitted to a Bayesian bootstrap of the rows."""
    from sklearn import config_context
    from sklearn.linear_model import LogisticRegression

    classes, codes = np.unique(seen, return_inverse=True)
    if len(classes) == 1:
        return classes[0]
    model = LogisticRegression(C=PRIOR_VARIANCE, solver="newton-cholesky")
    # Its checks take longer than a small fit, and its warnings are of no use to a site's operator.
    unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
    with unchecked, warnings.catch_warnings(action="ignore"):
        model.fit(given, codes, sample_weight=random.exponential(size=len(seen)))
        chances = model.predict_proba(wanted)[:, :-1].cumsum(axis=1)
    return classes[(random.random((len(wanted), 1)) > chances).sum(axis=1)]


def _encoded(cells: NDArray[Any]) -> Matrix:
    return cells if cells.dtype.kind == "f" else 1.0 * (cells[:, None] == np.unique(cells)[1:])


def _standardised(matrix: Matrix) -> Matrix:
    is_varying = np.ptp(matrix, axis=0) > 0
    deviations = np.where(is_varying, matrix.std(axis=0), np.inf)
    return np.asarray((matrix - matrix.mean(axis=0)) / deviations)
