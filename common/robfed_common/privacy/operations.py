"""Operations of differential privacy and of secure sums."""

import numpy as np

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.errors import ProtocolError
from robfed_common.privacy.clipping import clipped_sum, with_ridge
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.limits import MAX_PRIVATE_STEPS
from robfed_common.protocol.operation import Computed, Operation, operation
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.operations.first_order import GRADIENT
from robfed_common.training.operations.local_steps import MOMENTUM


@operation
class PrivateGradient(TrainingOperation):
    """Asks for the mean of the rows' gradients, each clipped to `clip`, and the ridge term.

    A site adds the noise that `share` of the run's budget buys. `compute` is the reply without it.
    """

    reveals = "the mean of the rows' clipped gradients, with noise"
    parts = (GRADIENT,)
    additive = True
    model: Vector
    clip: float
    share: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [_clipped_gradient(local, self.model, self.clip)], state

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if not (_is_bounded(self.model, self.clip) and 1e-9 <= self.share <= 1):
            raise ProtocolError("a model, a clip or a share of the budget that is out of range")


@operation
class SampledGradient(TrainingOperation):
    """Asks for the momentum of clipped gradients on secret samples (DP-SGD).

    The gradients are those of `PrivateGradient`, and a sample has about `batch_size` persons. A
    site adds the noise at which its budget lasts for `steps` samples.
    """

    reveals = "the mean of the clipped gradients of a secret random sample, with noise"
    parts = (MOMENTUM,)
    model: Vector
    clip: float
    batch_size: int
    steps: int
    momentum: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return self.with_momentum(_clipped_gradient(local, self.model, self.clip), state)

    def with_momentum(self, gradient: Vector, state: Arrays) -> Computed:
        """Folds a gradient into the momentum, and returns the reply and the next state.

        This comes after the noise, so it costs no privacy, and it leaves liars less noise to hide
        in.
        """
        if not self.momentum:
            return [gradient], state
        last = state.get("momentum", gradient)
        momentum = (last + (1 - self.momentum) * (gradient - last)).astype(self.model.dtype)
        return [momentum], {"momentum": momentum}

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if not (_is_bounded(self.model, self.clip) and self.momentum < 1):
            raise ProtocolError("a model, a clip or a momentum that is out of range")
        if not (self.batch_size and 1 <= self.steps <= MAX_PRIVATE_STEPS):
            raise ProtocolError(f"{self.steps:,} private steps on {self.batch_size:,} rows each")


def _clipped_gradient(local: LocalProblem, model: Vector, clip: float) -> Vector:
    rows = local.train
    total = clipped_sum(local.problem, model, rows, clip, np.ones(len(rows), model.dtype))
    return with_ridge(local.problem, model, total / len(rows))


def _is_bounded(model: Vector, clip: float) -> bool:
    return bool(is_usable(model) and abs(model).max() < 1e30 and 1e-6 <= clip <= 1e6)


@operation
class OfferKey(Operation):
    """Asks for the client's `KeyOffer`. It precedes the briefing."""

    reveals = "this site's certificate and a public key, for the other members of its group"
