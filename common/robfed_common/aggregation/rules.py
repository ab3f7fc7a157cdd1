"""Rules: from weighted points to one vector. A new one is a class, listed in `AnyRule`."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np

from robfed_common.aggregation import coordinatewise, weiszfeld
from robfed_common.aggregation.points import Aggregate, Points
from robfed_common.aggregation.preaggregators import AdaptiveClipping, Rng
from robfed_common.aggregation.spectrum import top_eigenpair
from robfed_common.arrays import Matrix, Vector
from robfed_common.settings.base import Count, Positive, Settings


class Rule(Settings):
    """The base class of aggregation rules, which combine weighted points into one vector."""

    is_random: ClassVar[bool] = False
    compares_pairs: ClassVar[bool] = True

    reads_coordinates: ClassVar[bool] = True
    """Whether it reads single coordinates. If not, only lengths and angles decide its result."""

    needs_reference: ClassVar[bool] = False
    """Whether it reads `Points.reference`. A run then needs reference rows."""

    @property
    def uses_weights(self) -> bool:
        return True

    def clients_needed(self, max_byzantine: int) -> int:
        """Returns the fewest points with which the rule withstands `max_byzantine` of them."""
        return 2 * max_byzantine + 1

    @abstractmethod
    def combine(self, points: Points, max_byzantine: int) -> Aggregate: ...

    def update(self, points: Points, max_byzantine: int, state: Any, random: Rng) -> Aggregate:
        """Combines the points like `combine`. A rule with a memory overrides this.

        `state` comes from the rule's last result for this part of a reply.
        """
        return self.combine(points, max_byzantine)


class Mean(Rule):
    """Takes the weighted mean. It is not robust: one client can move it anywhere."""

    compares_pairs = reads_coordinates = False
    kind: Literal["mean"] = "mean"

    def clients_needed(self, max_byzantine: int) -> int:
        return 1

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return points.combine(points.weights)


class Median(Rule):
    """Takes each coordinate's weighted median."""

    compares_pairs = False
    kind: Literal["median"] = "median"

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return coordinatewise.median(points)


class TrimmedMean(Rule):
    """Takes each coordinate's weighted mean, without its f least and f greatest values."""

    compares_pairs = False
    kind: Literal["trimmed-mean"] = "trimmed-mean"

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return coordinatewise.trimmed_mean(points, trim=max_byzantine)


class GeometricMedian(Rule):
    """Finds the point with the least weighted sum of distances to the points."""

    reads_coordinates = False
    kind: Literal["geometric-median"] = "geometric-median"

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return points.combine(weiszfeld.geometric_median(points))


def krum_scores(squared_distances: Matrix, max_byzantine: int) -> Vector:
    """Sums each point's squared distances to its n − f − 2 nearest (Blanchard et al., 2017)."""
    neighbours = max(len(squared_distances) - max_byzantine - 2, 1)
    return np.asarray(np.sort(squared_distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1))


class _ByKrumScore(Rule):
    def clients_needed(self, max_byzantine: int) -> int:
        return 2 * max_byzantine + 3

    def mean_of_best(self, points: Points, max_byzantine: int, keep: int) -> Aggregate:
        best = krum_scores(points.squared_distances, max_byzantine).argsort(kind="stable")[:keep]
        coefficients = np.zeros(len(points))
        coefficients[best] = points.weights[best]
        return points.combine(coefficients / coefficients.sum())


class Krum(_ByKrumScore):
    """Picks the one point with the lowest Krum score."""

    reads_coordinates = False
    kind: Literal["krum"] = "krum"

    @property
    def uses_weights(self) -> bool:
        return False

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return self.mean_of_best(points, max_byzantine, keep=1)


class MultiKrum(_ByKrumScore):
    """Averages the `keep` best points: n − f by default, and never more."""

    reads_coordinates = False
    kind: Literal["multi-krum"] = "multi-krum"
    keep: Count | None = None

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        honest = len(points) - max_byzantine
        return self.mean_of_best(points, max_byzantine, keep=min(self.keep or honest, honest))


class CenteredClipping(Rule):
    """Moves from the previous result by clipped differences (Karimireddy, He and Jaggi, 2021).

    With no `radius`, the median distance to the current centre serves, so no scale must be known.
    """

    reads_coordinates = False
    kind: Literal["centered-clipping"] = "centered-clipping"
    radius: Positive | None = None
    iterations: Count = 3

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return self.update(points, max_byzantine, None, None)

    def update(self, points: Points, max_byzantine: int, state: Any, random: Rng) -> Aggregate:
        clients, points = len(points.replies.vectors), points.with_point(state)
        centre = np.zeros(len(points))
        centre[-1] = 1
        for _ in range(self.iterations):
            distances = np.sqrt(points.squared_distances_to(centre))
            radius = self.radius or np.sort(distances[:-1])[(len(points) - 2) // 2]
            kept = np.divide(radius, distances, out=np.ones(len(points)), where=distances > radius)
            pulls = points.weights * kept
            centre = (1 - pulls.sum()) * centre + pulls
        shares = points.shares(centre)
        vector = points.replies.weighted_sum(shares)
        return Aggregate(vector, shares[:clients], state=vector)


class CovarianceFilter(Rule):
    """Down-weights outliers along the top principal component (CAF; Allouah et al., 2025)."""

    reads_coordinates = False
    kind: Literal["caf"] = "caf"

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        hostile_share = np.sort(points.weights)[len(points) - max_byzantine :].sum()
        mass, best, least_variance = points.weights, points.weights, np.inf
        while mass.sum() > 1 - 2 * hostile_share + 1e-12:
            mean = mass / mass.sum()
            gram, roots = points.gram_about(mean), np.sqrt(mean)
            variance, axis = top_eigenpair(roots[:, None] * gram * roots)
            if variance < least_variance:
                best, least_variance = mean, variance
            reach = np.abs(gram @ (roots * axis)) * (mass > 0)
            if reach.max() == 0:
                break
            mass = mass * (1 - (reach / reach.max()) ** 2)
        return points.combine(best)


class SpectralTrim(Rule):
    """Clips adaptively (ARC), then takes a trimmed mean along the top principal components.

    The result is μ + Σ (λk / λ1)² tk vk, where μ is the mean, vk the k-th principal component, λk
    its variance, and tk the trimmed mean of the points' offsets from μ along it. Rules that drop
    whole clients drop the honest ones when sites are very unequal, since liars can then be the most
    central of all.
    """

    reads_coordinates = False
    kind: Literal["spectral-trim"] = "spectral-trim"

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return spectral_trim(AdaptiveClipping.clip(points, max_byzantine), max_byzantine)


def spectral_trim(points: Points, max_byzantine: int, *, gated: bool = False) -> Aggregate:
    """Takes a trimmed mean along each principal component, as `SpectralTrim` describes.

    With `gated`, it spares variance up to the (f + 1)-th component's, which f liars cannot raise.
    """
    weights, roots = points.weights, np.sqrt(points.weights)
    variances, axes = np.linalg.eigh(roots[:, None] * points.gram_about(weights) * roots)
    if variances[-1] <= 0:
        return points.combine(weights)
    positions = axes / roots[:, None]  # (points, axes), in standard deviations
    positions -= weights @ positions
    kept = positions.argsort(axis=0)[max_byzantine : len(points) - max_byzantine]
    centres = np.average(np.take_along_axis(positions, kept, 0), 0, weights[kept])
    # Trimming only the top component would let liars hide behind a decoy of more variance.
    shares = (variances / variances[-1]).clip(0)
    strengths = shares * (shares - shares[-1 - max_byzantine]).clip(0) if gated else shares**2
    return points.combine(weights * (1 + positions @ (strengths * centres)))
