"""The default defence on sums of gradients, Hessians and counts.

Sites' sums differ mostly by their mixes of labels. Sums by class would show that directly, but most
would be over one or two rows. So each sum is regressed on the sites' mixes instead, and what is
judged is the residual. A site whose residuals keep straying is weighed down, which stops a lie that
is spread widely. Then each residual is clipped, which stops a lie about a single sum.
"""

from collections.abc import Sequence

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_server.trees.design import Design
from robfed_server.trees.reputation import Reputation, Subject
from robfed_server.trees.strain import Cores

# No sum may be over this many times the (f + 1)-th largest, and no residual over `RADIUS` times.
WIDE_RADIUS, RADIUS = 4.0, 2.0

# Yet each site is believed about this many rows, or no leaf could hold a row or two of each.
FREE_ROWS = 3.0

# How often the regression is repeated, with the f furthest sums replaced by their fitted values.
REFITS = 2

_GRADIENT, _HESSIAN, _COUNT = range(3)

# A larger mean for one row is a lie, and its sum over many rows would overflow float32.
LARGEST_MEAN = 1e15


class Jury:
    """The sites that answered, as the defence sees them.

    Sums are (nodes, statistics, sites, entries).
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
        self, means: Matrix, outputs: Indices, subject: Subject, reputation: Reputation
    ) -> tuple[Matrix, Vector]:
        """Returns the totals and each site's share in them.

        `means` is per row of each site. `outputs` has each node's.
        """
        design = self.design
        rows = design.rows[:, None].astype(np.float32)
        means = means.clip(-LARGEST_MEAN, LARGEST_MEAN)
        sums = np.multiply(means, rows, dtype=np.float32, order="C")
        offsets = self._offsets(sums).astype(np.float32)
        sums[:, _GRADIENT] += offsets[:, None] * sums[:, _COUNT]
        values, bounds = self._bounded(sums, outputs)
        # The noise in a gradient goes with the Hessian, and that in a count with the count.
        noise = np.sqrt(bounds[:, [_HESSIAN, _HESSIAN, _COUNT]] + 3 * self._free, dtype=np.float32)
        residuals = (values - self._plain_fit[outputs] @ values) / noise
        members = outputs == np.arange(len(design.sizes))[:, None]
        products = np.tensordot(members.astype(float), residuals @ residuals.mT, 1)
        strains = self._cores.strains(products, reputation.doubts(self._names))
        reputation.note(self._names, subject, strains)
        trust, standing = reputation.weights(self._names, self._max_byzantine)

        sums = self._clipped(values, outputs, trust, standing)
        totals = (standing.astype(np.float32) @ sums).astype(float)
        totals[:, _GRADIENT] -= (standing * offsets).astype(np.float32) @ sums[:, _COUNT]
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
        _, standing = reputation.weights(self._names, hostile)
        return float(standing @ (values * roots))

    def _offsets(self, sums: Matrix) -> Vector:
        """Returns what a site's mean label, if it is a number, takes from each row's gradient.

        That is the share of the mean which the trees have yet to learn. Left in, it would bend the
        regression's straight line. The 2f + 1 sites with the most extreme means vote on it.
        """
        means = self.design.means
        if not means.any():
            return means
        gradients, _, counts = sums.sum(axis=(0, 3), dtype=float)
        rises, runs = (each - np.median(each) for each in (ratio(gradients, counts), means))
        voters = np.argsort(-abs(runs), kind="stable")[: 2 * self._max_byzantine + 1]
        return np.asarray(means * np.median(ratio(-rises * runs, runs**2)[voters]).clip(0, 1))

    def _bounded(self, sums: Matrix, outputs: Indices) -> tuple[Matrix, Matrix]:
        """Returns the sums within wide limits and in the design's units, and each entry's scale."""
        sizes = self.design.sizes[outputs, ..., None].astype(np.float32)
        bounds = self._honest_bound(np.abs(sums) / sizes)
        limits = np.maximum(WIDE_RADIUS * bounds * sizes, self._free)
        limits[self.design.is_narrow[outputs]] = self.design.rows[:, None]
        return _within(sums, limits) / np.sqrt(sizes), bounds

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
        kept = _within(residuals, radii) * trust[:, None].astype(np.float32)
        return np.asarray((fitted + kept) * roots)

    def _honest_bound(self, values: Matrix) -> Matrix:
        return np.asarray(honest_bound(np.moveaxis(values, 2, 0), self._max_byzantine)[:, :, None])


def _within(values: Matrix, limits: Matrix) -> Matrix:
    """Clips to ±`limits`, which with arrays is much quicker this way than by `clip`."""
    return np.asarray(np.maximum(np.minimum(values, limits), -limits))
