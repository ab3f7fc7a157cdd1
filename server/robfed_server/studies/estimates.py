"""A fitted regression's tables, from the sites' sums at its last coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy.special import stdtr, stdtrit

from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.inverse import Inverse
from robfed_common.studies.regression import Glm, Regression
from robfed_server.studies.robust import ALPHA, SiteEstimates
from robfed_server.studies.summary import TermEstimate
from robfed_server.studies.sums import Sums

NORMAL = 1e18  # so many degrees of freedom make Student's t a normal
TAIL = 0.005  # where a site's normal is matched to Student's t

REST = "the other sites"  # no site's name has a space


@dataclass(frozen=True)
class RegressionFit:
    """A regression at given coefficients, with each site's sums there.

    `coefficients` are those of the centred and scaled terms. In `sites`, `REST` stands for all
    that may not give their own sums.
    """

    problem: Regression
    coefficients: Vector
    sites: Mapping[str, Sums]
    uses_sandwich: bool

    @cached_property
    def pooled(self) -> Sums:
        return reduce(add, self.sites.values())

    @property
    def has_site_effects(self) -> bool:
        return isinstance(self.problem, Glm) and self.problem.task.site_effects

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.problem, Glm) and self.problem.task.family == "gaussian"

    @cached_property
    def free(self) -> Vector:
        """Returns 1 for each term that the sites share, and 0 for a per-site intercept."""
        return np.asarray(np.arange(len(self.coefficients)) >= self.has_site_effects, float)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.problem.design.terms]

    @cached_property
    def to_units(self) -> Matrix:
        """Returns the matrix that maps scaled coefficients to the columns' own units."""
        return self._outcome_scale * self.problem.design.to_units

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse.of(self.pooled.information, self.free)

    def in_units(self, coefficients: Vector) -> Vector:
        """Converts scaled coefficients to the columns' own units."""
        units = self.to_units @ coefficients
        units[0] += getattr(self.problem, "centre", 0.0)
        return units

    @property
    def degrees_of_freedom(self) -> float:
        """Returns the degrees of freedom of the Wald tests.

        Student's t is used where the variance is estimated, as in R's `lm`. Elsewhere it is
        `NORMAL`.
        """
        if not self.is_gaussian or self.uses_sandwich:
            return NORMAL
        return self._residual_freedom(self.pooled, self._intercepts)

    @property
    def log_likelihood(self) -> float:
        pooled = self.pooled
        if not self.is_gaussian:
            return pooled.log_likelihood
        variance = -2 * pooled.log_likelihood / pooled.rows * self._outcome_scale**2
        return float(-pooled.rows / 2 * (np.log(2 * np.pi * variance) + 1))

    @property
    def parameters(self) -> int:
        return int(self.free.sum()) + self._intercepts + self.is_gaussian

    @cached_property
    def covariances(self) -> tuple[Matrix, Matrix]:
        """Returns the model-based and the sandwich covariance of the scaled terms."""
        return self._covariances(self.pooled, self.inverse, self._intercepts)

    def estimates(self, intercepts: Sequence[str], *, has_sandwich: bool) -> list[TermEstimate]:
        """Returns the table of maximum-likelihood estimates, with these sites' `intercepts`."""
        estimates = self.in_units(self.coefficients + self.inverse.matrix @ self.pooled.score)
        errors = (_errors(self.to_units, each) for each in self.covariances)
        rows = list(zip(self.names, estimates, *errors, strict=True))[self.has_site_effects :]
        rows += self._site_intercepts(intercepts) if self.has_site_effects else ()
        freedom, table = self.degrees_of_freedom, []
        for name, estimate, plain, sandwich in rows:
            error = sandwich if self.uses_sandwich else plain
            margin = -stdtrit(freedom, ALPHA / 2) * error
            p_value = 2 * stdtr(freedom, -abs(estimate / error))
            row = self._row(name, estimate, error, estimate - margin, estimate + margin, p_value)
            row.sandwich_std_error = sandwich if has_sandwich else None
            table.append(row)
        return table

    def robust_estimates(self, own: SiteEstimates) -> list[TermEstimate]:
        """Returns the table of robust estimates.

        `std_error` is that of a normal interval of the same width.
        """
        lower, upper = own.interval()
        errors = (upper - lower) / (-2 * stdtrit(NORMAL, ALPHA / 2))
        rows = zip(self.names, own.location, errors, lower, upper, own.p_values(), strict=True)
        return [self._row(*row) for row in rows][self.has_site_effects :]

    def covariance(self) -> list[dict[str, str | float | None]]:
        matrix = self.to_units @ self.covariances[self.uses_sandwich] @ self.to_units.T
        shared = slice(self.has_site_effects, None)
        names, rows = self.names[shared], matrix[shared, shared].tolist()
        entries = (dict(zip(names, row, strict=True)) for row in rows)
        return [{"": name, **row} for name, row in zip(names, entries, strict=True)]

    def without_each_site(self) -> Iterator[Vector]:
        """Yields the estimates without each site in turn.

        Each is one Newton step on the other sites' rows, which is exact for a gaussian outcome.
        """
        for own in self.sites.values():
            inverse = Inverse.of(self.pooled.information - own.information, self.free)
            moved = self.coefficients + inverse.matrix @ (self.pooled.score - own.score)
            yield np.where(inverse.determines(self.to_units), self.in_units(moved), np.nan)

    def site_estimates(self, combinations: Matrix, max_byzantine: int) -> SiteEstimates:
        """Returns each site's estimate of the change in each combination of the coefficients.

        The estimate is one Newton step on that site's own rows.
        """
        steps, errors = [], []
        for own in self.sites.values():
            inverse = Inverse.of(own.information, self.free)
            plain, sandwich = (
                _errors(combinations, each)
                for each in self._covariances(own, inverse, self.has_site_effects)
            )
            # One site's sandwich error is often too small, so it may only widen the interval.
            error = np.fmax(plain, sandwich) if self.uses_sandwich else plain
            if self.is_gaussian:  # its variance is estimated too, so its tails are Student's
                freedom = self._residual_freedom(own, self.has_site_effects)
                error = error * stdtrit(float(freedom), TAIL) / stdtrit(NORMAL, TAIL)
            step = combinations @ inverse.matrix @ own.score
            is_known = inverse.determines(combinations) & (error > 0) & np.isfinite(step + error)
            steps.append(np.where(is_known, step, 0))
            errors.append(np.where(is_known, error, np.inf))
        return SiteEstimates(np.array(steps), np.array(errors), max_byzantine)

    @property
    def _outcome_scale(self) -> float:
        return getattr(self.problem, "scale", 1.0)

    @property
    def _intercepts(self) -> int:
        return self.has_site_effects * self.pooled.sites

    def _residual_freedom(self, sums: Sums, intercepts: int) -> float:
        return sums.rows - float(self.free.sum()) - intercepts

    def _dispersion(self, sums: Sums, inverse: Inverse, intercepts: int) -> float:
        if not self.is_gaussian:
            return 1.0
        squares = -2 * sums.log_likelihood - sums.score @ inverse.matrix @ sums.score
        freedom = self._residual_freedom(sums, intercepts)
        return float(squares / freedom) if freedom > 0 else np.nan

    def _covariances(self, sums: Sums, inverse: Inverse, intercepts: int) -> tuple[Matrix, Matrix]:
        bread = inverse.matrix
        return self._dispersion(sums, inverse, intercepts) * bread, bread @ sums.meat @ bread

    def _site_intercepts(self, names: Sequence[str]) -> Iterator[tuple[str, float, float, float]]:
        """Yields each site's intercept, with its model-based and sandwich standard errors.

        They are NaN where a site withholds its sums, and where its outcomes are all alike, which
        makes its intercept infinite.
        """
        plain, sandwich = self.covariances
        dispersion = self._dispersion(self.pooled, self.inverse, self._intercepts)
        step, units = self.inverse.matrix @ self.pooled.score, self.to_units[0]
        for name in names:
            if not (own := self.sites.get(name)) or not (weight := own.information[0, 0]) > 0:
                yield f"site={name}", np.nan, np.nan, np.nan
                continue
            centres = own.own * self.free
            # The intercept at the site's own centres is uncorrelated with the other terms.
            slopes = (units - self._outcome_scale * centres) * self.free
            estimate = self.in_units(self.coefficients + step)[0]
            estimate += self._outcome_scale * (own.own[0] - centres @ step)
            own_share = self._outcome_scale / weight
            together = slopes @ self.inverse.matrix @ own.meat[0]
            variances = (
                dispersion * self._outcome_scale * own_share + slopes @ plain @ slopes,
                own_share * (own_share * own.meat[0, 0] + 2 * together)
                + slopes @ sandwich @ slopes,
            )
            yield f"site={name}", estimate, np.sqrt(variances[0]), np.sqrt(variances[1])

    def _row(self, name: str, *figures: float) -> TermEstimate:
        estimate, error, lower, upper, p_value = figures
        row = TermEstimate(
            term=name, estimate=estimate, std_error=error, lower=lower, upper=upper, p_value=p_value
        )
        if not self.is_gaussian:
            row.ratio, row.ratio_lower, row.ratio_upper = np.exp([estimate, lower, upper])
        return row


def _errors(combinations: Matrix, covariance: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.vecdot(combinations @ covariance, combinations)))
