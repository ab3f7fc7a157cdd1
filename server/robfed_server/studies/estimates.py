"""A regression at given coefficients, and what follows from the sites' sums there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy.special import stdtrit

from robfed_common.arrays import Matrix, Vector
from robfed_common.studies.inverse import Inverse
from robfed_common.studies.regression import Regression
from robfed_server.studies.robust import SiteEstimates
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
    def names(self) -> list[str]:
        return [term.name for term in self.problem.design.terms]

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse.of(self.pooled.information, self.problem.free)

    @cached_property
    def optimum(self) -> Vector:
        """The coefficients after one more Newton step."""
        return np.asarray(self.coefficients + self.inverse.matrix @ self.pooled.score)

    @property
    def degrees_of_freedom(self) -> float:
        """Returns the degrees of freedom of the Wald tests.

        Student's t is used where the variance is estimated, as in R's `lm`. Elsewhere it is
        `NORMAL`.
        """
        if not self.problem.is_gaussian or self.uses_sandwich:
            return NORMAL
        return self._residual_freedom(self.pooled, self._intercepts)

    @property
    def log_likelihood(self) -> float:
        pooled = self.pooled
        if not self.problem.is_gaussian:
            return pooled.log_likelihood
        variance = -2 * pooled.log_likelihood / pooled.rows * self.problem.scale**2
        return float(-pooled.rows / 2 * (np.log(2 * np.pi * variance) + 1))

    @property
    def parameters(self) -> int:
        return int(self.problem.free.sum()) + self._intercepts + self.problem.is_gaussian

    @cached_property
    def covariances(self) -> tuple[Matrix, Matrix]:
        """Returns the model-based and the sandwich covariance of the scaled terms."""
        return self._covariances(self.pooled, self.inverse, self._intercepts)

    def without_each_site(self) -> Iterator[Vector]:
        """Yields the estimates without each site in turn.

        Each is one Newton step on the other sites' rows, which is exact for a gaussian outcome.
        """
        for own in self.sites.values():
            inverse = Inverse.of(self.pooled.information - own.information, self.problem.free)
            moved = self.coefficients + inverse.matrix @ (self.pooled.score - own.score)
            yield np.where(
                inverse.determines(self.problem.to_units), self.problem.in_units(moved), np.nan
            )

    def site_estimates(self, combinations: Matrix, max_byzantine: int) -> SiteEstimates:
        """Returns each site's estimate of the change in each combination of the coefficients.

        The estimate is one Newton step on that site's own rows.
        """
        steps, errors = [], []
        for own in self.sites.values():
            inverse = Inverse.of(own.information, self.problem.free)
            plain, sandwich = (
                standard_errors(combinations, each)
                for each in self._covariances(own, inverse, self.problem.has_site_effects)
            )
            # One site's sandwich error is often too small, so it may only widen the interval.
            error = np.fmax(plain, sandwich) if self.uses_sandwich else plain
            if (
                self.problem.is_gaussian
            ):  # its variance is estimated too, so its tails are Student's
                freedom = self._residual_freedom(own, self.problem.has_site_effects)
                error = error * stdtrit(float(freedom), TAIL) / stdtrit(NORMAL, TAIL)
            step = combinations @ inverse.matrix @ own.score
            is_known = inverse.determines(combinations) & (error > 0) & np.isfinite(step + error)
            steps.append(np.where(is_known, step, 0))
            errors.append(np.where(is_known, error, np.inf))
        return SiteEstimates(np.array(steps), np.array(errors), max_byzantine)

    @property
    def _intercepts(self) -> int:
        return self.problem.has_site_effects * self.pooled.sites

    def _residual_freedom(self, sums: Sums, intercepts: int) -> float:
        return sums.rows - float(self.problem.free.sum()) - intercepts

    def _dispersion(self, sums: Sums, inverse: Inverse, intercepts: int) -> float:
        if not self.problem.is_gaussian:
            return 1.0
        squares = -2 * sums.log_likelihood - sums.score @ inverse.matrix @ sums.score
        freedom = self._residual_freedom(sums, intercepts)
        return float(squares / freedom) if freedom > 0 else np.nan

    def _covariances(self, sums: Sums, inverse: Inverse, intercepts: int) -> tuple[Matrix, Matrix]:
        bread = inverse.matrix
        return self._dispersion(sums, inverse, intercepts) * bread, bread @ sums.meat @ bread

    def site_intercepts(self, names: Sequence[str]) -> Iterator[tuple[str, float, float, float]]:
        """Yields each site's intercept, with its model-based and sandwich standard errors.

        They are NaN where a site withholds its sums, and where its outcomes are all alike, which
        makes its intercept infinite.
        """
        plain, sandwich = self.covariances
        dispersion = self._dispersion(self.pooled, self.inverse, self._intercepts)
        step, units = self.inverse.matrix @ self.pooled.score, self.problem.to_units[0]
        for name in names:
            if not (own := self.sites.get(name)) or not (weight := own.information[0, 0]) > 0:
                yield f"site={name}", np.nan, np.nan, np.nan
                continue
            centres = own.own * self.problem.free
            # The intercept at the site's own centres is uncorrelated with the other terms.
            slopes = (units - self.problem.scale * centres) * self.problem.free
            estimate = self.problem.in_units(self.coefficients + step)[0]
            estimate += self.problem.scale * (own.own[0] - centres @ step)
            own_share = self.problem.scale / weight
            together = slopes @ self.inverse.matrix @ own.meat[0]
            variances = (
                dispersion * self.problem.scale * own_share + slopes @ plain @ slopes,
                own_share * (own_share * own.meat[0, 0] + 2 * together)
                + slopes @ sandwich @ slopes,
            )
            yield f"site={name}", estimate, np.sqrt(variances[0]), np.sqrt(variances[1])


def standard_errors(combinations: Matrix, covariance: Matrix) -> Vector:
    return np.asarray(np.sqrt(np.vecdot(combinations @ covariance, combinations)))
