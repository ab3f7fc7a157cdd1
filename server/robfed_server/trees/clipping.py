"""The default defence on sums of gradients, Hessians and counts.

TreeSites' sums differ mostly by their mixes of classes. Sums by class would show that directly, but
most would be over one or two rows. So each sum is regressed on the sites' mixes instead, and what
is judged is the residual: each is clipped, and then the default chain weighs down the sites whose
residuals stand out together. A site that is weighed down still counts for its expected sums, which
keeps the classes in proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.defense.chain import defend
from robfed_common.defense.claims import cap_counts
from robfed_common.defense.filtering import RADIUS
from robfed_common.defense.panel import ByClass, Panel, clip_factors, lengths_of, ratio
from robfed_server.trees.reputation import Reputation

# Ahead of the regression, no sum may be over this many times the (f + 1)-th largest.
WIDE_RADIUS = 3.0

# How often the regression is repeated, with the f furthest sums replaced by their fitted values.
REFITS = 3

# Draws the classes' sums together, which settles the regression where all mixes are alike.
RIDGE = 1e-3

# Residuals under this share of the sums are rounding.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Jury:
    """The sites that answered, as the defence sees them.

    `rows` is how many each is believed to hold. `design` is (outputs, sites, classes): a site's
    share of each class, as far as that output tells classes apart. An output `is_narrow` if at most
    f sites hold one of those.
    """

    names: Sequence[str]
    rows: Vector
    design: Matrix
    is_narrow: np.ndarray
    max_byzantine: int

    @classmethod
    def of(
        cls, names: Sequence[str], rows: Vector, mixes: Matrix, max_byzantine: int, outputs: int
    ) -> Self:
        """Seats the sites. `outputs` is 0 where the classes are bands of a number."""
        if not outputs:
            mixes = _drawn_in(mixes, max_byzantine)
        claims = ByClass(rows, mixes, np.zeros((*mixes.shape, 0)))
        panel, _ = cap_counts(
            Panel(names, [], rows / rows.sum(), max_byzantine, by_class=claims), {}
        )
        assert panel.by_class is not None
        rows, counts = panel.by_class.rows, panel.by_class.counts
        if not outputs:
            return cls(names, rows, counts[None] / rows.sum(), np.array([False]), max_byzantine)
        own = counts.T[-outputs:]
        pairs = np.stack([own, (rows - own).clip(0)], axis=-1)
        is_narrow = ((pairs > 0.5).sum(axis=1) <= max_byzantine).any(axis=1)
        # Each class pulls as hard as all the others together, whatever its size.
        design = ratio(pairs, pairs.sum(axis=1, keepdims=True)) / 2
        for wide in (design[output] for output in np.flatnonzero(~is_narrow)):
            sizes = wide.sum(axis=1, keepdims=True)
            wide[:] = sizes * _drawn_in(wide / sizes, max_byzantine)
        return cls(names, rows, design, is_narrow, max_byzantine)

    def combine(
        self, means: Matrix, outputs: Indices, reputation: Reputation
    ) -> tuple[Matrix, Vector]:
        """Returns the totals and each site's share in them.

        `means` is (sites, nodes, entries), per row of each site, and `outputs` has each node's.
        """
        hostile, design = self.max_byzantine, self.design[outputs]
        sizes = design.sum(axis=2).T[..., None]
        # In these units, every honest site's sum has the same noise.
        roots = np.sqrt(sizes)
        basis = design / roots.swapaxes(0, 1)
        per_size = means * (self.rows[:, None, None] / sizes)
        limits = WIDE_RADIUS * honest_bound(np.abs(per_size), hostile)
        limits[self.is_narrow[outputs]] = 2 * self.rows.sum() * len(self.rows)
        values = (per_size.clip(-limits, limits) * roots).astype(np.float32)

        solver = _solver(basis)
        fitted = _fit(basis, solver, values)
        distances = np.abs(values - fitted)
        is_far = distances > honest_bound(distances, hostile)
        for _ in range(REFITS):
            fitted = _fit(basis, solver, np.where(is_far, fitted, values))
        residuals = values - fitted
        radii = RADIUS * honest_bound(np.abs(residuals), hostile)
        residuals = residuals.clip(-radii, radii)

        scales = radii + ROUNDING * np.abs(fitted).max(axis=0) + 1e-20
        trust = self._trust((residuals / scales).reshape(len(values), -1))
        trust = reputation.weigh(self.names, trust, hostile)
        # The expected sums are fitted again by trust, and each residual counts by its site's.
        gaps = np.einsum("sn,nsc->nc", (1 - trust)[:, None] * roots[..., 0], basis)
        factors = trust[:, None] * roots[..., 0]
        factors += np.einsum("nc,ncs->sn", gaps, _solver(basis, trust))
        totals = np.einsum("sn,sne->ne", factors, fitted + residuals)
        return totals, trust * self.rows / (trust @ self.rows)

    def _trust(self, residuals: Matrix) -> Vector:
        """Returns the weights, at most 1, that the default chain gives to these residuals."""
        sites = len(residuals)
        if residuals.shape[1] > sites:  # shorter vectors with the same inner products will do
            variances, axes = np.linalg.eigh((residuals @ residuals.T).astype(float))
            residuals = axes * np.sqrt(variances.clip(0))
        if not residuals.any():
            return np.ones(sites)
        alike = ByClass(np.ones(sites), np.ones((sites, 1)), residuals[:, None].astype(float))
        shares = np.full(sites, 1 / sites)
        panel = Panel(self.names, list(residuals), shares, self.max_byzantine, by_class=alike)
        shares = defend(panel, {})[0].shares
        return np.asarray(shares / shares.max())


def _drawn_in(mixes: Matrix, max_byzantine: int) -> Matrix:
    """Moves each mix that is far more unusual than the (f + 1)-th towards the median mix.

    The regression would fit whatever a site with such a mix sent, since no other speaks for it.
    """
    usual = np.median(mixes, axis=0)
    usual = usual / usual.sum() if usual.any() else mixes.mean(axis=0)
    lengths = lengths_of(offsets := mixes - usual)
    factors = clip_factors(lengths, RADIUS * honest_bound(lengths, max_byzantine))
    return np.asarray(usual + factors[:, None] * offsets)


def _solver(basis: Matrix, weights: Vector | float = 1.0) -> Matrix:
    """Returns, for each node, the matrix that turns the sites' sums into each class's."""
    classes, weighted = basis.shape[2], basis.mT * weights
    ridge = RIDGE * (np.eye(classes) - 1 / classes)
    return np.linalg.solve(weighted @ basis + ridge, weighted)


def _fit(basis: Matrix, solver: Matrix, values: Matrix) -> Matrix:
    by_class = solver.astype(values.dtype) @ values.swapaxes(0, 1)
    return (basis.astype(values.dtype) @ by_class).swapaxes(0, 1)
