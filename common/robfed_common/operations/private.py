"""Operations of differential privacy and of secure sums."""

from typing import cast

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.context import Dimensions
from robfed_common.data.rows import Rows
from robfed_common.errors import ProtocolError
from robfed_common.operations.base import Computed, Operation, operation
from robfed_common.operations.first_order import GRADIENT
from robfed_common.operations.local import LocalProblem
from robfed_common.problems.base import Problem
from robfed_common.problems.cross_entropy import CrossEntropy
from robfed_common.problems.tasks import Classify


@operation
class PrivateGradient(Operation):
    """The mean of the rows' gradients, each clipped to `clip`, and the ridge term.

    A site adds the noise that `share` of the run's budget buys. `compute` is the reply without it.
    """

    reveals = "the mean of the rows' clipped gradients, with noise"
    parts = (GRADIENT,)
    additive = True
    model: Vector
    clip: float
    share: float

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        total = self.clipped_sum(local.problem, local.train, 1.0)
        return [self.as_gradient(local.problem, total / len(local.train))], state

    def clipped_sum(self, problem: Problem, rows: Rows, weights: Vector | float) -> Vector:
        """A row moves it by at most `clip` times its weight."""
        model = self.model.astype(rows.features.dtype)
        fit = CrossEntropy(cast(Classify, problem).network, model, rows)
        return fit.clipped_gradient_sum(self.clip, weights)

    def as_gradient(self, problem: Problem, mean: Vector) -> Vector:
        return mean + cast(Classify, problem).l2 * self.model

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        is_bounded = is_usable(self.model) and abs(self.model).max() < 1e30
        if not (is_bounded and 1e-6 <= self.clip <= 1e6 and 1e-9 <= self.share <= 1):
            raise ProtocolError("a model, a clip or a share of the budget that is out of range")


@operation
class OfferKey(Operation):
    """Asks for the client's `KeyOffer`. It precedes the briefing."""

    reveals = "this site's certificate and a public key, for the other members of its group"
