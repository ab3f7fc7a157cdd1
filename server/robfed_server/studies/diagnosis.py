"""Why a model has no maximum-likelihood estimate, with the terms at fault."""

from itertools import compress

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.studies.regression import Regression
from robfed_server.studies.estimates import RegressionFit

# At a true optimum, the gain of a Newton step does not fall this low while the step stays long.
LEAST_GAIN, LONG_STEP = 1e-9, 0.05
LARGE_COEFFICIENT = 3.0  # of a scaled term


def separation_remedy(problem: Regression) -> str:
    return (
        'Set task.penalty = "firth", merge levels with data.recode, or leave it out of '
        f"{problem.setting}."
    )


def check_rank(fit: RegressionFit) -> None:
    """Raises `InputError` if there are too few rows, or collinear terms."""
    pooled = fit.pooled
    if pooled.rows <= fit.parameters - fit.problem.is_gaussian:
        raise InputError(
            f"The sites have {pooled.rows:,} complete cases for {fit.parameters:,} parameters. "
            f"Choose fewer or fuller columns in {fit.problem.setting}."
        )
    if fit.inverse.null.size:
        is_open = np.abs(fit.inverse.null).max(axis=1) > 1e-5
        names = list(compress(fit.names, is_open))
        has_strata = fit.problem.has_site_effects or fit.names[0] != "intercept"
        raise InputError(
            f"Collinearity: the complete cases cannot tell the effect of {listing(names, 12)} "
            f"from {'each other' if len(names) > 1 else 'a constant'}"
            f"{' or from that of the site' * has_strata}. Leave one out of "
            f"{fit.problem.setting}, or merge an empty level with data.recode."
        )


def check_separation(fit: RegressionFit, step: Vector) -> None:
    """Raises `InputError` if some terms separate the outcome.

    Under separation the likelihood flattens out, while some coefficients keep growing.
    """
    is_running = np.abs(fit.inverse.null).max(axis=1, initial=0) > LONG_STEP
    if step @ fit.pooled.score < LEAST_GAIN:
        is_running |= np.abs(step) > LONG_STEP * max(1, np.abs(step).max())
    if is_running.any() and not fit.problem.is_gaussian:
        names = list(compress(fit.names, is_running))
        raise InputError(
            f"Separation: the outcome follows perfectly, in some rows, from "
            f"{listing([n for n in names if n != 'intercept'] or names, 12)}, so the estimate is "
            f"infinite. {separation_remedy(fit.problem)}"
        )


def check_residuals(fit: RegressionFit) -> None:
    """Raises `InputError` if a gaussian outcome's residuals are only round-off."""
    size = max(1, np.abs(fit.coefficients).max())
    if (
        fit.problem.is_gaussian
        and -2 * fit.pooled.log_likelihood <= fit.pooled.rows * (1e-12 * size) ** 2
    ):
        raise InputError(
            "The outcome follows exactly from the terms, so there are no errors to estimate. "
            "Check data.label and task.covariates."
        )


def running_off(fit: RegressionFit, max_byzantine: int) -> list[str]:
    """Returns the large terms that were still growing when a robust fit ended.

    Liars could cause that, so it is not an error.
    """
    step = fit.site_estimates(np.eye(len(fit.problem.free)), max_byzantine).location
    is_large = (np.abs(fit.coefficients) > LARGE_COEFFICIENT) & (not fit.problem.is_gaussian)
    return list(compress(fit.names, is_large & (step / fit.coefficients > LONG_STEP)))
