"""What the sites' rows and labels lead one to expect of their sums, and of the noise in those."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from robfed_common.aggregation.weights import cap_weights, honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.claims import cap_counts
from robfed_common.defense.class_shares import voted_factors
from robfed_common.defense.panel import ByClass, Panel, clip_factors, ratio
from robfed_common.trees.forest import Flags

# A row's noise goes with the size of its class to these powers: in gradients, Hessians and counts.
# So in gradients, each class is as noisy as all the others together, whatever its size.
NOISE_POWERS = np.array([-1, -0.5, 0])

# A site may pull the label's mean this many times as far as the (f + 1)-th strongest does, and
# further by this many deviations for each row of a large site.
OVER_PULL, SPARE_PULL = 1.25, 0.1

# The furthest that a site's mean label is taken to lie from the overall mean, in deviations.
REACH = 5.0

# Sums are divided by the roots of the sizes, and must stay within float32.
LEAST_SIZE = 1e-12

# Draws the two sides' sums together, which settles the regression where all mixes are alike.
RIDGE = 1e-3 * np.array([[0.5, -0.5], [-0.5, 0.5]]) + 1e-12 * np.eye(2)


@dataclass(frozen=True)
class Design:
    """A regression of the sites' sums on their rows on two *sides*: an output's class and the rest.

    `rows` is how many each site is believed to hold. `sizes` is (outputs, statistics, sites): a
    site's share of the noise in a total. Sums are divided by its root, and `basis` is in those
    units, with one more axis for the sides. An output `is_narrow` if at most f sites hold one side.
    `means` has each site's mean label, and zeros for classes.
    """

    rows: Vector
    sizes: Matrix
    basis: Matrix
    is_narrow: Flags
    means: Vector

    @classmethod
    def of_classes(cls, rows: Vector, mixes: Matrix, max_byzantine: int) -> Self:
        """Builds the design from the share of each class at each site."""
        claims = ByClass(rows, mixes, np.zeros((*mixes.shape, 0)))
        panel = Panel([""] * len(rows), [], rows / rows.sum(), max_byzantine, by_class=claims)
        capped, _ = cap_counts(panel, {})
        assert capped.by_class is not None
        rows = _minority(capped.by_class.rows * voted_factors(capped), max_byzantine)
        # Two classes share one output.
        own = rows * (mixes.T[1:] if mixes.shape[1] == 2 else mixes.T)
        sides = np.stack([own, (rows - own).clip(0)], axis=-1)
        is_narrow = ((sides > 0.5).sum(axis=1) <= max_byzantine).any(axis=1)
        factors = sides.sum(axis=1).clip(1)[:, None] ** NOISE_POWERS[:, None]
        return cls._of(rows, sides, factors @ sides.mT, is_narrow, 0 * rows)

    @classmethod
    def of_means(cls, rows: Vector, means: Matrix, max_byzantine: int) -> Self:
        """Builds the design from each site's mean label. The sides are the ends of its range."""
        large = honest_bound(rows, max_byzantine)
        rows, means = rows.clip(max=large), means[:, 0]
        # No regression can check a site whose labels are unlike all others, so its pull is capped.
        pulls = rows * np.abs(means - np.median(means))
        most = OVER_PULL * honest_bound(pulls, max_byzantine) + SPARE_PULL * large
        rows = _minority(rows * clip_factors(pulls, most), max_byzantine)
        means = means.clip(-REACH, REACH)
        sides = rows[:, None] * (1 + np.outer(means / REACH, [1, -1])) / 2
        # A straight line fits worst where the labels are extreme.
        noise = np.tile(rows * np.abs(means).clip(1) ** 3, (1, len(NOISE_POWERS), 1))
        return cls._of(rows, sides[None], noise, np.array([False]), means)

    @classmethod
    def _of(
        cls,
        rows: Vector,
        sides: Matrix,
        noise: Matrix,
        is_narrow: Flags,
        means: Vector,
    ) -> Self:
        sizes = (noise / noise.sum(axis=-1, keepdims=True)).clip(LEAST_SIZE)
        shares = ratio(sides, 2 * sides.sum(axis=1, keepdims=True))
        basis = shares[:, None] / np.sqrt(sizes)[..., None]
        return cls(rows, sizes, basis, is_narrow, means)

    def spread(self, weights: Vector) -> Matrix:
        """Returns the covariance of the fitted sums, as (outputs, statistics, sites, sites).

        Times the sites' `weights`, it is the matrix that turns their sums into the fitted ones.
        """
        basis = self.basis
        return np.asarray(basis @ np.linalg.solve(basis.mT * weights @ basis + RIDGE, basis.mT))


def _minority(rows: Vector, max_byzantine: int) -> Vector:
    """Cuts the largest sites' rows, so that any f hold midway between f/n and a half at most.

    With near half of the rows, liars would bend the regression too far to stand out from it.
    """
    shares = cap_weights(rows, max_byzantine)
    return np.asarray(shares / ratio(shares, rows).max())
