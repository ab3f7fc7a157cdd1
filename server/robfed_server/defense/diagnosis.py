"""What a user should know of the defence in this run: where it is weak, and what it may cost."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.data.spelling import quote
from robfed_common.protocol.operation import Operation, Part
from robfed_common.training.context import TrainingContext
from robfed_common.training.operations.curvature import NewtonDirection
from robfed_common.training.operations.first_order import GRADIENT, LowerGradient
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry

# Gaps from the plain mean's model that are worth a warning: in a class's share, and in a weight of
# a standardised feature.
SHARE_GAP, WEIGHT_GAP = 0.02, 0.1


class Heterogeneity:
    """An estimate of how much the sites differ.

    It is the median distance of the first gradients from their aggregate, divided by the
    aggregate's norm.

    Liars that stay within that distance look like honest sites. Once f / n times it reaches 1, they
    can cancel the honest mean.
    """

    def __init__(self, registry: ClientRegistry) -> None:
        self.estimate: float | None = None
        self.warning: str | None = None
        self._registry = registry

    def observe(self, replies: Replies, part: Part, aggregate: Vector) -> None:
        """Makes the estimate from the first gradients, and warns if it is too high for a vote."""
        if self.estimate is not None or not part.gradient_at or not aggregate.any():
            return
        spread = median(norm(vector - aggregate) for vector in replies.vectors(part))
        self.estimate = min(spread / norm(aggregate), 1e6)
        clients, max_byzantine = len(replies.names), replies.max_byzantine
        if replies.reference is None and max_byzantine * self.estimate >= clients:
            self.warning = (
                f"The replies are too unequal (heterogeneity {self.estimate:.1f}) to withstand "
                f"{max_byzantine} hostile clients of {clients} by vote: the sites differ, or liars "
                "are at work. Give the coordinator clean rows in data.reference, or name a site "
                "in defense.trusted."
            )
            self._registry.log_event("warning", None, self.warning)

    def save(self) -> dict[str, Any]:
        return {"estimate": self.estimate, "warning": self.warning}

    def restore(self, saved: dict[str, Any]) -> None:
        self.estimate, self.warning = saved["estimate"], saved["warning"]


def gaps_from_plain_mean(
    context: TrainingContext,
    model: Vector,
    mean: Callable[[Operation], Vector],
    *,
    with_weights: bool,
) -> Iterator[str]:
    """Yields each way in which a linear classifier differs from the plain mean's model.

    `mean` asks every client and believes it, so the gaps are only reported.
    """
    linear, request = context.linear, LowerGradient(model, model[:0])
    assert linear is not None
    gradient = mean(request)
    # An intercept's gradient is the class's mean predicted probability less its true share.
    excess = linear.tables(gradient - linear.ridge_gradient(request, GRADIENT))[-1]
    if abs(excess[worst := int(np.abs(excess).argmax())]) > SHARE_GAP:
        name = context.schema.classes[-len(excess) :][worst]
        yield f"its mean probability of {quote(name)} is off by {excess[worst]:+.3f}"
    if with_weights and context.schema.columns and norm(gradient) < 1e6:
        # Damped, since a site's own Hessian may be singular.
        step = mean(NewtonDirection(model, gradient, 0.02 * norm(gradient), 100, 1e-3))
        weights, shifts = linear.tables(model)[:-1], linear.tables(step)[:-1]
        if abs(shifts[at := np.unravel_index(np.abs(shifts).argmax(), shifts.shape)]) > WEIGHT_GAP:
            yield (
                f"the weight of {quote(context.schema.feature_names[at[0]])} is {weights[at]:.2f}, "
                f"where the plain mean would give about {weights[at] - shifts[at]:.2f}"
            )
