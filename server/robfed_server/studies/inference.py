"""Intervals and tests for a fit's coefficients, and for any combinations of them.

There are three ways: Wald's, one that withstands liars, and Rubin's for several imputations. A
combination is a row of weights on the centred and scaled terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.regression import Regression
from robfed_server.studies.estimates import NORMAL, RegressionFit, standard_errors
from robfed_server.studies.robust import ALPHA, SiteEstimates
from robfed_server.studies.summary import TermEstimate


class Test(NamedTuple):
    """A test that several combinations are all 0."""

    chi_squared: float
    df: int
    p_value: float


class Inference(ABC):
    """What a finished fit says of its `problem`."""

    @property
    @abstractmethod
    def problem(self) -> Regression: ...

    @abstractmethod
    def table(self, intercepts: Sequence[str]) -> list[TermEstimate]:
        """Returns a row for each term and, where it can, for each of these sites' `intercepts`."""

    @abstractmethod
    def contrasts(self, names: Sequence[str], combinations: Matrix) -> list[TermEstimate]:
        """Returns a row for each combination, which may not involve the intercept."""

    @abstractmethod
    def test(self, combinations: Matrix) -> Test: ...

    def _row(self, name: str, *figures: float) -> TermEstimate:
        estimate, error, lower, upper, p_value = figures
        row = TermEstimate(
            term=name, estimate=estimate, std_error=error, lower=lower, upper=upper, p_value=p_value
        )
        if not self.problem.is_gaussian:
            row.ratio, row.ratio_lower, row.ratio_upper = np.exp([estimate, lower, upper])
        return row

    def _student(self, name: str, estimate: float, error: float, freedom: float) -> TermEstimate:
        margin = -stdtrit(freedom, ALPHA / 2) * error
        p_value = 2 * stdtr(freedom, -abs(np.divide(estimate, error)))
        return self._row(name, estimate, error, estimate - margin, estimate + margin, p_value)


@dataclass(frozen=True)
class Wald(Inference):
    """The usual intervals and tests. `has_sandwich` says whether its errors may be shown too."""

    fit: RegressionFit
    has_sandwich: bool

    @property
    def problem(self) -> Regression:
        return self.fit.problem

    @property
    def coefficients(self) -> Vector:
        return self.fit.optimum

    @property
    def covariance(self) -> Matrix:
        return self.fit.covariances[self.fit.uses_sandwich]

    def table(self, intercepts: Sequence[str]) -> list[TermEstimate]:
        fit, problem, table = self.fit, self.problem, []
        errors = (standard_errors(problem.to_units, each) for each in fit.covariances)
        rows = list(zip(fit.names, problem.in_units(fit.optimum), *errors, strict=True))
        if problem.has_site_effects:
            rows = [*rows[1:], *fit.site_intercepts(intercepts)]
        for name, estimate, plain, sandwich in rows:
            error = sandwich if fit.uses_sandwich else plain
            table.append(row := self._student(name, estimate, error, fit.degrees_of_freedom))
            row.sandwich_std_error = sandwich if self.has_sandwich else None
        return table

    def contrasts(self, names: Sequence[str], combinations: Matrix) -> list[TermEstimate]:
        errors = standard_errors(combinations, self.covariance)
        rows = zip(names, combinations @ self.coefficients, errors, strict=True)
        return [self._student(*row, self.fit.degrees_of_freedom) for row in rows]

    def test(self, combinations: Matrix) -> Test:
        spread = combinations @ self.covariance @ combinations.T
        return _test(combinations @ self.coefficients, spread, self.fit.degrees_of_freedom)


@dataclass(frozen=True)
class Robust(Inference):
    """Intervals and tests that hold whatever `max_byzantine` sites send.

    `std_error` is that of a normal interval of the same width. A joint test is Bonferroni's.
    """

    fit: RegressionFit
    max_byzantine: int

    @property
    def problem(self) -> Regression:
        return self.fit.problem

    @cached_property
    def terms(self) -> SiteEstimates:
        """The sites' own estimates of each term."""
        return self._own(self.problem.to_units, self.problem.in_units(self.fit.coefficients))

    def table(self, intercepts: Sequence[str]) -> list[TermEstimate]:
        return self._rows(self.fit.names, self.terms)[self.problem.has_site_effects :]

    def contrasts(self, names: Sequence[str], combinations: Matrix) -> list[TermEstimate]:
        return self._rows(names, self._own(combinations, combinations @ self.fit.coefficients))

    def test(self, combinations: Matrix) -> Test:
        p_values = self._own(combinations, combinations @ self.fit.coefficients).p_values()
        return Test(np.nan, len(p_values), float(np.minimum(len(p_values) * p_values.min(), 1)))

    def _own(self, combinations: Matrix, centres: Vector) -> SiteEstimates:
        own = self.fit.site_estimates(combinations, self.max_byzantine)
        return replace(own, estimates=own.estimates + centres)

    def _rows(self, names: Sequence[str], own: SiteEstimates) -> list[TermEstimate]:
        lower, upper = own.interval()
        errors = (upper - lower) / (-2 * stdtrit(NORMAL, ALPHA / 2))
        rows = zip(names, own.location, errors, lower, upper, own.p_values(), strict=True)
        return [self._row(*row) for row in rows]


@dataclass(frozen=True)
class Rubin(Inference):
    """Pools the fits to several imputations by Rubin's rules.

    The degrees of freedom are Barnard and Rubin's (1999). A joint test is the D1 of Li, Raghunathan
    and Rubin (1991).
    """

    fits: Sequence[Wald]

    @property
    def problem(self) -> Regression:
        return self.fits[0].problem

    @property
    def coefficients(self) -> Vector:
        return np.asarray(np.mean([each.coefficients for each in self.fits], axis=0))

    @property
    def covariance(self) -> Matrix:
        return np.asarray(sum(self._variances))

    def table(self, intercepts: Sequence[str]) -> list[TermEstimate]:
        return self._pooled([each.table(()) for each in self.fits])

    def contrasts(self, names: Sequence[str], combinations: Matrix) -> list[TermEstimate]:
        return self._pooled([each.contrasts(names, combinations) for each in self.fits])

    def test(self, combinations: Matrix) -> Test:
        within, between = (combinations @ each @ combinations.T for each in self._variances)
        size, count = len(within), len(within) * (len(self.fits) - 1)
        rise = np.trace(np.linalg.solve(within, between)) / size
        freedom = count * (1 + 1 / size) * (1 + 1 / rise) ** 2 / 2
        if count > 4:
            freedom = 4 + (count - 4) * (1 + (1 - 2 / count) / rise) ** 2
        freedom = min(freedom, self.fits[0].fit.degrees_of_freedom)
        return _test(combinations @ self.coefficients, (1 + rise) * within, freedom)

    @cached_property
    def _variances(self) -> tuple[Matrix, Matrix]:
        """The covariance within the imputations, and what their differences add to it."""
        between = np.atleast_2d(np.cov([each.coefficients for each in self.fits], rowvar=False))
        within = np.mean([each.covariance for each in self.fits], axis=0)
        return within, (1 + 1 / len(self.fits)) * between

    def _pooled(self, tables: Sequence[Sequence[TermEstimate]]) -> list[TermEstimate]:
        count, complete, pooled = len(tables), self.fits[0].fit.degrees_of_freedom, []
        for rows in zip(*tables, strict=True):
            estimates, errors = np.array([(row.estimate, row.std_error) for row in rows], float).T
            between = (1 + 1 / count) * estimates.var(ddof=1)
            share = between / (variance := np.mean(errors**2) + between)
            observed = (complete + 1) / (complete + 3) * complete * (1 - share)
            freedom = 1 / (share**2 / (count - 1) + 1 / observed)
            pooled.append(
                row := self._student(rows[0].term, estimates.mean(), variance**0.5, freedom)
            )
            row.missing_information = share
        return pooled


def _test(estimates: Vector, covariance: Matrix, freedom: float) -> Test:
    size, errors = len(estimates), np.sqrt(covariance.diagonal())
    correlations, scores = covariance / np.outer(errors, errors), estimates / errors
    statistic = float(scores @ np.linalg.lstsq(correlations, scores)[0])
    is_normal = freedom >= 1e12  # where the F distribution's tail loses its digits
    tail = chdtrc(size, statistic) if is_normal else fdtrc(size, freedom, statistic / size)
    return Test(statistic, size, float(tail))
