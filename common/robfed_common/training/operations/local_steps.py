"""Minibatch SGD at a client, with momentum that stays there (Karimireddy, He and Jaggi, 2021).

Momentum averages the minibatches' noise away, and with it the room in which liars hide.
"""

from weakref import WeakKeyDictionary

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.limits import MAX_LOCAL_STEPS
from robfed_common.protocol.losses import TRAIN
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.problems.base import Value

MOMENTUM = Part("momentum", lambda _, sizes: sizes.model - sizes.statistics, is_step=True)
STATISTICS = Part("statistics", lambda _, sizes: sizes.statistics, is_statistic=True)

# Caches first gradients by request and client. In an in-memory run, an attacker would otherwise
# repeat every honest client's work.
_FIRST_GRADIENTS: WeakKeyDictionary[Operation, dict[str, Value]] = WeakKeyDictionary()


@operation
class LocalSteps(TrainingOperation):
    """Asks for the mean momentum over `steps` local steps, and the final running statistics.

    The loss gains FedProx's term, ½ `proximal` ‖y − `model`‖² (Li et al., 2020).
    """

    reveals = "gradients of the loss on small random batches of the training rows"
    parts = (MOMENTUM, STATISTICS)

    model: Vector
    steps: int
    step_size: float
    momentum: float
    proximal: float = 0.0

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        size = len(self.model) - local.context.dimensions.statistics
        model, momentum, total = self.model, state.get("momentum"), None
        for step in range(1, self.steps + 1):
            gradient, statistics = np.split(self._gradient(local, outer, model), [size])
            if self.proximal:
                gradient = gradient + self.proximal * (model[:size] - self.model[:size])
            if momentum is None or not self.momentum:
                momentum = local.typed(gradient)
            else:
                change = local.typed(gradient - momentum)
                change *= 1 - self.momentum
                momentum = np.add(change, momentum, out=change)
            total = momentum if total is None else total + momentum
            if step < self.steps:
                model = np.append(model[:size] - self.step_size * momentum, local.typed(statistics))
                local = local.redraw() if local.redraw else local
        assert total is not None
        assert momentum is not None
        mean = total if self.steps == 1 else total / self.steps
        vectors = [mean, statistics] if len(statistics) else [mean]
        return vectors, {"momentum": momentum} if self.momentum else state

    def _gradient(self, local: LocalProblem, outer: Vector, model: Vector) -> Vector:
        if model is not self.model or not local.client:
            return local.lower(outer, model).model_gradient
        known = _FIRST_GRADIENTS.setdefault(self, {})
        if local.client not in known:
            first = local.lower(outer, model)
            known[local.client] = Value(first.loss, first.model_gradient)
        local.note_loss(TRAIN, lambda: known[local.client].loss)
        return known[local.client].model_gradient

    def is_local_update(self, part: Part) -> bool:
        return part is MOMENTUM and self.steps > 1

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if not 1 <= self.steps <= MAX_LOCAL_STEPS or self.momentum >= 1:
            raise ProtocolError(f"{self.steps:,} local steps with a momentum of {self.momentum}")
