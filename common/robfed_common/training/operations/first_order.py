"""Gradients in the model."""

from robfed_common.arrays import Arrays, Vector
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.training.local import LocalProblem, TrainingOperation

GRADIENT = Part("gradient", is_step=True, gradient_at="model", objective="lower")
UPPER_GRADIENT = Part("upper-gradient", is_step=True, gradient_at="model", objective="upper")


@operation
class LowerGradient(TrainingOperation):
    """Asks for ∇y g, the lower objective's gradient in the model."""

    reveals = "gradients of the loss on the training rows"
    parts = (GRADIENT,)
    additive = deterministic = allows_bfloat16 = True
    model: Vector
    outer: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [local.lower(outer, self.model).model_gradient], state


@operation
class UpperGradient(TrainingOperation):
    """Asks for ∇y f, the upper objective's gradient in the model."""

    reveals = "gradients of the loss on the training and the validation rows"
    parts = (UPPER_GRADIENT,)
    additive = deterministic = True
    model: Vector
    outer: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [local.upper(outer, self.model).model_gradient], state
