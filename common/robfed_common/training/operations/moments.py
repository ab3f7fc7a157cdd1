"""A sketch of the features' second moments, which bound a linear classifier's curvature."""

import numpy as np

from robfed_common.arrays import Arrays, Features, Matrix, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.randomness import generator
from robfed_common.tasks.context import RunContext
from robfed_common.training.context import linear_structure
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.problems.solvers import principal_axes

MOMENT_DIAGONAL = Part(
    "moment-diagonal", lambda request, _: request.width, is_statistic=True, non_negative=True
)
MOMENT_AXES = Part(
    "moment-axes", lambda request, _: request.width * request.rank, is_statistic=True
)

MAX_RANK = 64

# Up to this width, a site of modest size sees every direction. So it shows a liar's false axis.
NARROW_WIDTH = 24

# Smaller sites say too little about the pooled moments, and too much about their own rows.
MIN_ROWS, ROWS_PER_AXIS = 256, 8

# Limits on all the replies together, since the coordinator compares them in pairs.
MAX_AXES, MAX_NUMBERS, MAX_SITES = 2048, 2**24, 256

# The fewest rows that are averaged before anything is computed from them.
LEAST_GROUP = 3

# No feature counts as flatter than this share of the typical one.
FLATTEST = 0.01


def moments_request(
    context: RunContext, clients: int, rows: float, rank: int
) -> "SecondMoments | None":
    """Returns the request for this many clients of a typical size, or None if none would pay."""
    if (linear := linear_structure(context)) is None or rows < MIN_ROWS:
        return None
    width = linear.layer.inputs + 1
    affordable = min(MAX_AXES, MAX_NUMBERS // width) // clients
    rank = min(rank, width // 2, int(rows) // ROWS_PER_AXIS, affordable)
    return SecondMoments(width, rank) if rank and clients <= MAX_SITES else None


def full_moments_request(context: RunContext, clients: int) -> "SecondMoments | None":
    """Returns the request for all of a narrow table's axes, or None if the table is too wide."""
    linear = linear_structure(context)
    if linear is None or not 1 < (width := linear.layer.inputs + 1) <= NARROW_WIDTH:
        return None
    return SecondMoments(width, width - 1) if clients * width <= MAX_AXES else None


@operation
class SecondMoments(TrainingOperation):
    """Asks for a diagonal Ψ and a (`width`, `rank`) matrix A, such that Ψ + A Aᵀ bounds a Hessian.

    That is the Hessian of one class's weights in the zero model: the features' second moments,
    times a factor, plus the L2 term. Whatever a liar sends in this form is a valid Hessian too.
    """

    reveals = "the main directions in which averages of a few training rows vary, without labels"
    parts = (MOMENT_DIAGONAL, MOMENT_AXES)
    deterministic = True
    width: int
    rank: int

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        if (linear := local.context.linear) is None or linear.layer.inputs + 1 != self.width:
            raise ProtocolError("a request for second moments, which this task does not give")
        most = self.width - 1 if self.width <= NARROW_WIDTH else min(MAX_RANK, self.width // 2)
        if not 1 <= self.rank <= most:
            raise ProtocolError(f"a request for {self.rank:,} axes of the second moments")
        axes, group = np.zeros((self.width, self.rank)), max(local.min_count, LEAST_GROUP)
        rows = local.train.one_per_person(generator(0, "persons"))  # so a group is as many persons
        if not (rank := min(self.rank, len(rows) // group // 2)):
            return [np.zeros(self.width), axes.ravel()], state
        moments, l2 = _Moments(rows.features, group), local.problem.convexity or 0.0
        diagonal, axes[:, :rank] = _bound(moments, rank, l2, linear.curvature_at_origin)
        return [diagonal, axes.ravel()], state


class _Moments:
    """The second moments of (features, 1), estimated so that no single row shows in them.

    Only the means of groups of rows enter. The groups never change, or several replies could be
    averaged. A feature that is constant but for fewer rows than a group has counts as constant.
    """

    def __init__(self, features: Features, group: int) -> None:
        count = features.shape[0] // group
        order = generator(0, "groups").permutation(features.shape[0])[: count * group]
        members = [features[places] for places in order.reshape(group, count)]
        usual = np.median(_dense(features[: 2 * group - 1]), axis=0)
        varies = np.sum([_unusual_rows(each, usual) for each in members], axis=0) >= group
        self._groups = sum(members[1:], members[0]) / group
        self._mean = np.append(np.where(varies, features.mean(axis=0), usual), np.float64(1))
        self._roots = (group / count) ** 0.5 * varies[:, None]
        squares, centre = (self._groups * self._groups).mean(axis=0), self._groups.mean(axis=0)
        variances = group * varies * (squares - centre**2).clip(0)
        self.diagonal: Vector = np.append(variances, 0) + self._mean**2

    def times(self, vectors: Matrix) -> Matrix:
        scores = self._groups @ (self._roots * vectors[:-1]).astype(self._groups.dtype)
        product = np.outer(self._mean, self._mean @ vectors)
        product[:-1] += self._roots * (self._groups.T @ (scores - scores.mean(axis=0)))
        return product


def _bound(moments: _Moments, rank: int, l2: float, factor: float) -> tuple[Vector, Matrix]:
    """Returns Ψ and A. Each feature is scaled first, so that its unit does not matter."""
    diagonal = factor * moments.diagonal
    floor = max(l2, FLATTEST * float(np.median(diagonal[diagonal > 0])))
    units = np.sqrt(diagonal + floor)[:, None]
    axes = principal_axes(lambda v: factor * moments.times(v / units) / units, len(units), rank + 1)
    # No direction that is left out is steeper than the last, so the diagonal takes that much.
    values = np.vecdot(axes.T, axes.T)
    excess = np.sqrt((1 - values[-1] / values[:-1].clip(1e-300)).clip(0))
    return values[-1] * units[:, 0] ** 2 + floor, units * axes[:, :-1] * excess


def _unusual_rows(features: Features, usual: Vector) -> Vector:
    """Counts, for each feature, the rows that do not have its `usual` value."""
    counts, nonzero = np.asarray((features != 0).sum(axis=0)), np.flatnonzero(usual)
    counts[nonzero] = (_dense(features[:, nonzero]) != usual[nonzero]).sum(axis=0)
    return counts


def _dense(features: Features) -> Matrix:
    return np.asarray(features if isinstance(features, np.ndarray) else features.toarray())
