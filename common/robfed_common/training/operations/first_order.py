"""Gradients in the model."""

from robfed_common.arrays import Arrays, Vector
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.training.local import LocalProblem

GRADIENT = Part("gradient", is_step=True, gradient_at="model", objective="lower")
UPPER_GRADIENT = Part("upper-gradient", is_step=True, gradient_at="model", objective="upper")


@operation
class LowerGradient(Operation):
    """∇y g."""

    reveals = "gradients of the loss on the training rows"
    parts = (GRADIENT,)
    additive = deterministic = allows_bfloat16 = True
    model: Vector
    outer: Vector

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [local.lower(outer, self.model).model_gradient], state


@operation
class UpperGradient(Operation):
    """∇y f."""

    reveals = "gradients of the loss on the training and the validation rows"
    parts = (UPPER_GRADIENT,)
    additive = deterministic = True
    model: Vector
    outer: Vector

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [local.upper(outer, self.model).model_gradient], state
