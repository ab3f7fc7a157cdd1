"""How far each site is trusted in one exchange, by all of its sums together.

Liars that claim an unusual mix of labels would bend the regression towards themselves, and leave
the large residuals to honest sites. So it is fitted to a *core* of all but f sites, which agree
best among themselves, and the others are held against what that core predicts of them.
"""

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.chain import defend
from robfed_common.defense.panel import ByClass, Panel, ratio
from robfed_common.trees.forest import Flags
from robfed_server.trees.design import Design

# A line through fewer sites than this leaves too little by which to judge their noise.
LEAST_CORE = 4

# How much gradients, Hessians and counts count. The last two say much the same.
IMPORTANCE = np.array([2.0, 1.0, 1.0])

# Gradients have hardly any noise where each site holds one label. They count as having this share.
LEAST_NOISE = 0.25

# A site that alone speaks for a class has no residual. This keeps rounding from passing for one.
LEAST_VARIANCE = 0.05


class Cores:
    """The candidate cores of one set of sites."""

    def __init__(self, design: Design, max_byzantine: int) -> None:
        self._design, self._max_byzantine = design, max_byzantine
        self._sites = len(design.rows)
        self._outside = max_byzantine if self._sites - max_byzantine >= LEAST_CORE else 0
        leanings = np.arctan2(*design.basis[:, 0].T).T
        self._usual = [self._without_highest(each) for each in (*leanings, -leanings[0])]

    def trust(self, products: Matrix, marks: Vector) -> Vector:
        """Returns the weights, at most 1, that the default chain gives to the sites' residuals.

        `products` is (outputs, statistics, sites, sites): the inner products of the sites' sums.
        The candidates lack the sites with the most extreme mixes, or those with the worst `marks`.
        """
        least, best = np.inf, products
        for core, residual, deviations in (*self._usual, self._without_highest(marks)):
            # The worst axis shows a misfit that sites share. Their summed squares would favour
            # liars, who can send sums without any noise.
            gram = residual @ products @ residual.mT
            if (worst := np.linalg.eigvalsh(gram.sum(axis=(0, 1))[core][:, core])[-1]) < least:
                least, best = worst, gram / deviations[..., None] / deviations[..., None, :]
        # Each statistic counts in units of its usual noise, so that none hides a lie in another.
        grams = best.sum(axis=0)
        usual = honest_bound(grams.diagonal(axis1=1, axis2=2).T, self._max_byzantine)
        usual = usual.clip(LEAST_NOISE * usual.max())
        return self._weights(np.tensordot(ratio(IMPORTANCE, usual), grams, 1))

    def _without_highest(self, values: Vector) -> tuple[Flags, Matrix, Matrix]:
        """Returns a core, the matrix from sums to its residuals, and how far those should vary."""
        core = np.argsort(-values, kind="stable").argsort() >= self._outside
        spread = self._design.spread(core.astype(float))
        variances = 1 + np.where(core, -1, 1) * spread.diagonal(axis1=-2, axis2=-1)
        deviations = np.sqrt(variances.clip(LEAST_VARIANCE) / self._design.boosts)
        return core, np.eye(self._sites) - spread * core, deviations

    def _weights(self, gram: Matrix) -> Vector:
        # Short vectors with the same inner products stand in for the residuals.
        variances, axes = np.linalg.eigh(gram)
        residuals, ones = axes * np.sqrt(variances.clip(0)), np.ones(self._sites)
        if not residuals.any():
            return ones
        alike = ByClass(ones, ones[:, None], residuals[:, None])
        names, shares = [""] * self._sites, ones / self._sites
        panel = Panel(names, list(residuals), shares, self._max_byzantine, by_class=alike)
        weights = defend(panel, {})[0].shares
        return np.asarray(weights / weights.max())
