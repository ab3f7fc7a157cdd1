"""Rules that combine a cloud into one vector. A new rule is a class and a place in `AnyRule`."""

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from robfed_common.aggregation import coordinatewise, weiszfeld
from robfed_common.aggregation.cloud import Cloud, Combined
from robfed_common.aggregation.spectrum import top_eigenpair
from robfed_common.aggregation.steps import AdaptiveClipping
from robfed_common.arrays import Vector
from robfed_common.config.base import Count, NameOrTable, Positive, Settings
from robfed_common.errors import InputError
from robfed_common.plugins import FunctionName, load_function


class Rule(Settings):
    def clients_needed(self, max_byzantine: int) -> int:
        return 2 * max_byzantine + 1

    @abstractmethod
    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        """`previous` is the last result for this kind of vector, if there was one."""


class Mean(Rule):
    """Not robust: one client can move it anywhere."""

    kind: Literal["mean"] = "mean"

    def clients_needed(self, max_byzantine: int) -> int:
        return 1

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        return cloud.combine(cloud.weights)


class Median(Rule):
    kind: Literal["median"] = "median"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        return coordinatewise.median(cloud)


class TrimmedMean(Rule):
    kind: Literal["trimmed-mean"] = "trimmed-mean"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        return coordinatewise.trimmed_mean(cloud, trim=max_byzantine)


class GeometricMedian(Rule):
    kind: Literal["geometric-median"] = "geometric-median"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        return cloud.combine(weiszfeld.geometric_median(cloud))


class _ByKrumScore(Rule):
    """Scores a point by its squared distances to the n − f − 2 nearest (Blanchard et al., 2017)."""

    def clients_needed(self, max_byzantine: int) -> int:
        return 2 * max_byzantine + 3

    def mean_of_best(self, cloud: Cloud, max_byzantine: int, keep: int) -> Combined:
        neighbours = max(len(cloud) - max_byzantine - 2, 1)
        scores = np.sort(cloud.squared_distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1)
        best = scores.argsort(kind="stable")[:keep]
        coefficients = np.zeros(len(cloud))
        coefficients[best] = cloud.weights[best]
        return cloud.combine(coefficients / coefficients.sum())


class Krum(_ByKrumScore):
    kind: Literal["krum"] = "krum"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        return self.mean_of_best(cloud, max_byzantine, keep=1)


class MultiKrum(_ByKrumScore):
    """Averages the `keep` best points: n − f by default, and never more."""

    kind: Literal["multi-krum"] = "multi-krum"
    keep: Count | None = None

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        honest = len(cloud) - max_byzantine
        return self.mean_of_best(cloud, max_byzantine, keep=min(self.keep or honest, honest))


class CenteredClipping(Rule):
    """Moves from the previous result by clipped differences (Karimireddy, He and Jaggi, 2021).

    With no `radius`, the median distance to the current centre serves, so no scale must be known.
    """

    kind: Literal["centered-clipping"] = "centered-clipping"
    radius: Positive | None = None
    iterations: Count = 3

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        clients, cloud = len(cloud.replies.vectors), cloud.with_point(previous)
        centre = np.zeros(len(cloud))
        centre[-1] = 1
        for _ in range(self.iterations):
            distances = np.sqrt(cloud.squared_distances_to(centre))
            radius = self.radius or np.sort(distances[:-1])[(len(cloud) - 2) // 2]
            kept = np.divide(radius, distances, out=np.ones(len(cloud)), where=distances > radius)
            pulls = cloud.weights * kept
            centre = (1 - pulls.sum()) * centre + pulls
        shares = cloud.shares(centre)
        return Combined(cloud.replies.weighted_sum(shares), shares[:clients])


class CovarianceFilter(Rule):
    """CAF: weighs down whatever sticks out along the widest direction (Allouah et al., 2025)."""

    kind: Literal["caf"] = "caf"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        hostile_share = np.sort(cloud.weights)[len(cloud) - max_byzantine :].sum()
        mass, best, least_variance = cloud.weights, cloud.weights, np.inf
        while mass.sum() > 1 - 2 * hostile_share + 1e-12:
            mean = mass / mass.sum()
            gram, roots = cloud.gram_about(mean), np.sqrt(mean)
            variance, axis = top_eigenpair(roots[:, None] * gram * roots)
            if variance < least_variance:
                best, least_variance = mean, variance
            reach = np.abs(gram @ (roots * axis)) * (mass > 0)
            if reach.max() == 0:
                break
            mass = mass * (1 - (reach / reach.max()) ** 2)
        return cloud.combine(best)


class SpectralTrim(Rule):
    """ARC, which bounds what one client can do, then a trim along the widest axes, for a group.

    Along every other axis it is the mean. Rules that drop whole clients drop the honest ones when
    sites are very unequal, since liars can then be the most central of all.
    """

    kind: Literal["spectral-trim"] = "spectral-trim"

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        cloud = AdaptiveClipping.clip(cloud, max_byzantine)
        weights, roots = cloud.weights, np.sqrt(cloud.weights)
        variances, axes = np.linalg.eigh(roots[:, None] * cloud.gram_about(weights) * roots)
        if variances[-1] <= 0:
            return cloud.combine(weights)
        positions = axes / roots[:, None]  # (points, axes), in standard deviations
        positions -= weights @ positions
        kept = positions.argsort(axis=0)[max_byzantine : len(cloud) - max_byzantine]
        centres = np.average(np.take_along_axis(positions, kept, 0), 0, weights[kept])
        # Not the widest axis alone, or liars would hide behind a decoy that is a little wider.
        strengths = (variances / variances[-1]).clip(0) ** 2
        return cloud.combine(weights * (1 + positions @ (strengths * centres)))


class CustomRule(Rule):
    """The user's `function(vectors, max_byzantine)`, from (n, d) to (d,)."""

    kind: Literal["custom"] = "custom"
    function: FunctionName

    def combine(self, cloud: Cloud, max_byzantine: int, previous: Vector | None) -> Combined:
        points = np.empty((len(cloud), cloud.replies.size), cloud.replies.dtype)
        for span, block in cloud.blocks(points.dtype):
            points[:, span] = block
        vector = np.asarray(load_function(self.function)(points, max_byzantine), points.dtype)
        if vector.shape != points.shape[1:]:
            raise InputError(
                f"{self.function} returned shape {vector.shape}; it must be {points.shape[1:]}."
            )
        return Combined(vector, None)


AnyRule = Annotated[
    Mean
    | Median
    | TrimmedMean
    | GeometricMedian
    | Krum
    | MultiKrum
    | CenteredClipping
    | CovarianceFilter
    | SpectralTrim
    | CustomRule,
    Field(discriminator="kind"),
    NameOrTable,
]
