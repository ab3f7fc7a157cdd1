"""Operations that move the outer variable x. A private x takes its step here, and is never sent."""

from typing import ClassVar, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.losses import TRAIN
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.training.adam import adam
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.operations.first_order import GRADIENT, UPPER_GRADIENT
from robfed_common.training.problems.base import Evaluation, outer_gradient
from robfed_common.training.problems.label_noise import refit_weights
from robfed_common.training.problems.tasks import CleanLabels

PROXY_GRADIENT = Part("proxy-gradient", is_step=True, gradient_at="proxy", objective="lower")
PENALTY_GRADIENT = Part("penalty-gradient", is_step=True, gradient_at="model")
OUTER_GRADIENT = Part("outer-gradient", lambda _, dimensions: dimensions.outer)


@operation
class PenaltyGradient(TrainingOperation):
    """Asks for the gradients in y and in x of f(x, y) + λ (g(x, y) − g(x, z))."""

    reveals = "gradients of the loss on the training and the validation rows"
    parts: ClassVar[tuple[Part, ...]] = (PENALTY_GRADIENT, OUTER_GRADIENT)
    additive = deterministic = moves_outer = True
    model: Vector
    proxy: Vector
    outer: Vector
    penalty: float
    outer_step_size: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        upper, at_model, _, in_outer = self._evaluate(local, outer)
        in_model = upper.model_gradient + self.penalty * at_model.model_gradient
        return _descend(local, [in_model], in_outer, self.outer_step_size, state)

    def lower_factor(self, part: Part) -> float:
        return self.penalty if part is PENALTY_GRADIENT else super().lower_factor(part)

    def _evaluate(
        self, local: LocalProblem, outer: Vector
    ) -> tuple[Evaluation, Evaluation, Evaluation, Vector]:
        """Returns f at y, g at y, g at z, and the penalty's gradient in x."""
        upper = local.upper(outer, self.model)
        at_model, at_proxy = local.lower(outer, self.model), local.lower(outer, self.proxy)
        if (slope := at_model.outer_gradient) is None:
            raise InputError(
                "The problem's `lower` gives no outer_gradient, so x cannot be learned."
            )
        gap = slope - outer_gradient(at_proxy, outer)
        return upper, at_model, at_proxy, outer_gradient(upper, outer) + self.penalty * gap


@operation
class JointGradients(PenaltyGradient):
    """Asks for ∇y g at z and at y, ∇y f at y, and the penalty's ∇x.

    A private x takes an Adam step instead of sending its gradient.
    """

    parts = (PROXY_GRADIENT, GRADIENT, UPPER_GRADIENT, OUTER_GRADIENT)

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        upper, at_model, at_proxy, in_outer = self._evaluate(local, outer)
        vectors = [at_proxy.model_gradient, at_model.model_gradient, upper.model_gradient]
        if not local.problem.private_outer:
            return [*vectors, in_outer], state
        zero, count = np.zeros_like(outer), int(state.get("count", 0)) + 1
        direction, first, second = adam(
            in_outer, state.get("first", zero), state.get("second", zero), count
        )
        moved = local.typed(outer - self.outer_step_size * direction)
        return vectors, {"outer": moved, "first": first, "second": second, "count": np.array(count)}


@operation
class RefitGradients(TrainingOperation):
    """Asks for ∇y g and ∇y f, and refits the private row weights.

    Each weight moves towards the chance that its row's label is right.
    """

    reveals = "gradients of the loss on the training and the validation rows"
    parts = (GRADIENT, UPPER_GRADIENT)
    additive = deterministic = moves_outer = True
    model: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        if not (local.context.weighs_rows and local.problem.private_outer):
            raise ProtocolError("a request to refit row weights that this task does not keep")
        lower = cast(CleanLabels, local.problem).lower(outer, self.model, local.train)
        local.note_loss(TRAIN, lambda: lower.loss)
        moved = refit_weights(outer, lower.fit.probabilities, local.train)
        vectors = [lower.model_gradient, local.upper(outer, self.model).model_gradient]
        return vectors, {"outer": local.typed(moved)}


@operation
class ImplicitGradient(TrainingOperation):
    """Asks for the implicit gradient in x, ∇x f − ∇xy g · direction."""

    reveals = "gradients of the loss on the training and the validation rows"
    parts = (OUTER_GRADIENT,)
    additive = deterministic = moves_outer = True
    model: Vector
    outer: Vector
    direction: Vector
    outer_step_size: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        direct = outer_gradient(local.upper(outer, self.model), outer)
        mixed = local.problem.mixed_product(outer, self.model, self.direction, local.train)
        return _descend(local, [], direct - mixed, self.outer_step_size, state)


def _descend(
    local: LocalProblem, vectors: list[Vector], gradient: Vector, step_size: float, state: Arrays
) -> Computed:
    """Sends the gradient of a shared x. Keeps that of a private x, and takes the step here."""
    if not local.problem.private_outer:
        return [*vectors, gradient], state
    step = step_size * local.problem.outer_step_scale(local.train) * gradient
    return vectors, {"outer": local.typed(state["outer"] - step)}
