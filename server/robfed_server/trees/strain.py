"""How far each site's sums stray in one exchange, alone or together with accomplices.

Honest residuals are independent noise. Lies that agree add up faster than that, though each may be
no larger than an honest site's noise. So a site's *strain* is the variance of its residuals, plus
their covariance with those of the f − 1 sites that it agrees with most.

Liars that claim an unusual mix of labels would bend the regression towards themselves, and leave
the large residuals to honest sites. So it is fitted to a *core* of all but f sites, which agree
best among themselves, and the others are held against what that core predicts of them.
"""

from typing import Any

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_server.trees.design import Design

# A line through fewer sites than this leaves too little by which to judge their noise.
LEAST_CORE = 4

# Gradients have hardly any noise where each site holds one label. They count as having this share.
LEAST_NOISE = 0.25

# A site that alone speaks for a class has no residual. This keeps rounding from passing for one.
LEAST_VARIANCE = 0.05


def usual(values: Matrix, max_byzantine: int) -> Any:
    """Returns a value along the first axis that f + 1 honest sites reach, or else the median."""
    return honest_bound(values, min(2 * max_byzantine, (len(values) - 1) // 2))


class Cores:
    """The candidate cores of one set of sites."""

    def __init__(self, design: Design, max_byzantine: int) -> None:
        self._design, self._max_byzantine = design, max_byzantine
        self._sites = len(design.rows)
        self._outside = max_byzantine if self._sites - max_byzantine >= LEAST_CORE else 0
        leanings = np.arctan2(*design.basis[:, 0].T).T
        orders = (*leanings, -leanings[0], design.rows)
        self._fixed = [self._without_highest(each) for each in orders]

    def strains(self, products: Matrix, doubts: Vector) -> Matrix:
        """Returns the (sites, statistics) strains, as multiples of the usual one.

        `products` is (outputs, statistics, sites, sites): the inner products of the sites' sums.
        The candidates lack the sites with the highest `doubts`, the most extreme mixes or the most
        rows. Each statistic is judged by itself, so that none hides a lie in another.
        """
        insides, residuals = map(
            np.array, zip(self._without_highest(doubts), *self._fixed, strict=True)
        )
        # The worst axis shows a misfit that sites share. Their summed squares would favour liars,
        # who can send sums without any noise.
        misfits = np.linalg.eigvalsh((insides @ products @ insides.mT).sum(axis=1))[..., -1]
        best = misfits.argmin(axis=0)
        residual = residuals[best, :, np.arange(len(best))].swapaxes(0, 1)
        covariances = (residual @ products @ residual.mT).sum(axis=0)
        variances = covariances.diagonal(axis1=1, axis2=2).clip(0)
        # Residuals from one fit share its error, which is no sign of a plot.
        chance = (residual @ residual.mT).mean(axis=0)
        shared = covariances - chance * np.sqrt(variances[:, None] * variances[..., None])
        shared = np.sort(shared.clip(0) * (1 - np.eye(self._sites)))
        strains = (variances + shared[..., self._sites + 1 - self._max_byzantine :].sum(axis=-1)).T
        units = usual(strains, self._max_byzantine)
        return np.asarray(ratio(strains, units.clip(LEAST_NOISE * units.max())))

    def _without_highest(self, values: Vector) -> tuple[Matrix, Matrix]:
        """Returns matrices from sums to a core's residuals, and to everyone's in noise units."""
        core = np.argsort(-values, kind="stable").argsort() >= self._outside
        spread = self._design.spread(core.astype(float))
        variances = 1 + np.where(core, -1, 1) * spread.diagonal(axis1=-2, axis2=-1)
        residual = np.eye(self._sites) - spread * core
        return residual[:, :, core], residual / np.sqrt(variances.clip(LEAST_VARIANCE))[..., None]
