"""The default defence on sums of gradients, Hessians and counts.

Sites' sums differ mostly by their mixes of labels. Sums by class would show that directly, but most
would be over one or two rows. So each sum is regressed on the sites' mixes instead, and what is
judged is the residual. A site whose residuals stand out is weighed down, which stops a lie that is
spread widely. Then each residual is clipped, which stops a lie about a single sum.
"""

from collections.abc import Sequence

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Indices, Matrix, Vector
from robfed_server.trees.design import Design
from robfed_server.trees.reputation import Reputation
from robfed_server.trees.trust import Cores

# No sum may be over this many times the (f + 1)-th largest, and no residual over `RADIUS` times.
WIDE_RADIUS, RADIUS = 4.0, 2.0

# Yet each site is believed about this many rows, or no leaf could hold a row or two of each.
FREE_ROWS = 3.0

# How often the regression is repeated, with the f furthest sums replaced by their fitted values.
REFITS = 2

_GRADIENT, _HESSIAN, _COUNT = range(3)


class Jury:
    """The sites that answered, as the defence sees them.

    Inside, sums are (nodes, statistics, sites, entries).
    """

    def __init__(
        self, names: Sequence[str], design: Design, max_byzantine: int, min_leaf_rows: int
    ) -> None:
        self.design, self._names, self._max_byzantine = design, names, max_byzantine
        self._cores = Cores(design, max_byzantine)
        self._plain_fit = design.spread(np.ones(len(names))).astype(np.float32)
        # All the liars' free rows together make less than a leaf.
        self._free = min(FREE_ROWS, (min_leaf_rows - 1) / max_byzantine)

    def combine(
        self, means: Matrix, outputs: Indices, reputation: Reputation
    ) -> tuple[Matrix, Vector]:
        """Returns the totals and each site's share in them.

        `means` is (sites, nodes, 3, entries), per row of each site. `outputs` has each node's.
        """
        design, offsets = self.design, self.design.offsets[:, None]
        sums = np.multiply(np.moveaxis(means, 0, 2), design.rows[:, None], order="C")
        sums[:, _GRADIENT] += offsets * sums[:, _COUNT]
        values, bounds = self._bounded(sums, outputs)
        # The noise in a gradient goes with the Hessian, and that in a count with the count.
        noise = np.sqrt(bounds[:, [_HESSIAN, _HESSIAN, _COUNT]] + 3 * self._free, dtype=np.float32)
        residuals = (values - self._plain_fit[outputs] @ values) / noise
        members = outputs == np.arange(len(design.sizes))[:, None]
        products = np.tensordot(members.astype(float), residuals @ residuals.mT, 1)
        trust = self._cores.trust(products, reputation.marks(self._names))
        reputation.note(self._names, trust)
        standing = reputation.standing(self._names, self._max_byzantine)

        sums = self._clipped(values, outputs, trust, standing)
        totals = (standing.astype(np.float32) @ sums).astype(float)
        totals[:, _GRADIENT] -= (standing * design.offsets).astype(np.float32) @ sums[:, _COUNT]
        shares = trust * standing * design.rows
        return totals, shares / shares.sum()

    def combine_losses(self, changes: Vector, reputation: Reputation) -> float:
        """Returns the total change of the loss, from each site's change per row.

        Rises are cut harder than falls. Stopping too early costs far more than going on too long.
        """
        hostile, roots = self._max_byzantine, np.sqrt(self.design.rows)
        values = changes * roots
        lowest = -WIDE_RADIUS * honest_bound(np.abs(values), hostile)
        values = values.clip(lowest, honest_bound(values, hostile))
        return float(reputation.standing(self._names, hostile) @ (values * roots))

    def _bounded(self, sums: Matrix, outputs: Indices) -> tuple[Matrix, Matrix]:
        """Returns the sums within wide limits and in the design's units, and each entry's scale."""
        sizes = self.design.sizes[outputs, ..., None]
        bounds = self._honest_bound(np.abs(sums) / sizes)
        limits = np.maximum(WIDE_RADIUS * bounds * sizes, self._free)
        limits[self.design.is_narrow[outputs]] = self.design.rows[:, None]
        return (sums.clip(-limits, limits) / np.sqrt(sizes)).astype(np.float32), bounds

    def _clipped(self, values: Matrix, outputs: Indices, trust: Vector, standing: Vector) -> Matrix:
        """Returns each site's fitted sums, plus its clipped residuals times its `trust`.

        A site that is doubted in one exchange thus keeps the classes in proportion.
        """
        weights = trust * standing
        fit = (self.design.spread(weights) * weights).astype(np.float32)[outputs]
        roots = np.sqrt(self.design.sizes[outputs, ..., None], dtype=np.float32)
        fitted: Matrix = fit @ values
        distances = np.abs(values - fitted)
        is_far = distances > self._honest_bound(distances)
        for _ in range(REFITS):
            fitted = fit @ np.where(is_far, fitted, values)
        residuals = values - fitted
        radii = np.maximum(RADIUS * self._honest_bound(np.abs(residuals)), self._free / roots)
        boosts, trusts = (each[:, None].astype(np.float32) for each in (self.design.boosts, trust))
        kept = (boosts * residuals).clip(-radii, radii) * trusts
        return np.asarray((fitted + kept) * roots)

    def _honest_bound(self, values: Matrix) -> Matrix:
        return np.asarray(honest_bound(np.moveaxis(values, 2, 0), self._max_byzantine)[:, :, None])
