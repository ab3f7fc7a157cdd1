"""The default defence for a linear model with no reference."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

from robfed_common.aggregation import Aggregate
from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part
from robfed_common.training.problems.linear import LinearStructure
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.conflict_trim import ConflictTrim
from robfed_server.federation.replies import Replies
from robfed_server.plan import Plan
from robfed_server.registry import ClientRegistry


def with_ridge(linear: LinearStructure, replies: Replies) -> Replies:
    """Adds to the replies the ridge term, which every honest gradient has in common."""
    ridge = {part: linear.ridge_gradient(replies.request, part) for part in replies.parts}
    return replace(replies, ridge=ridge)


class LinearCombiner(RuleCombiner):
    """A combiner that sends gradients to `ConflictTrim`, and other parts to the default rule."""

    averages_iterates = True

    def __init__(self, plan: Plan, registry: ClientRegistry, linear: LinearStructure) -> None:
        super().__init__(plan, registry)
        self._trims: defaultdict[str, ConflictTrim] = defaultdict(partial(ConflictTrim, linear))

    def __str__(self) -> str:
        return "conflict-trim" if self._registry.max_byzantine else super().__str__()

    def combine(self, replies: Replies, part: Part, preconditioner: Vector | None) -> Aggregate:
        max_byzantine = min(replies.max_byzantine, (len(replies.by_client) - 1) // 2)
        if not max_byzantine or not part.gradient_at:
            return super().combine(replies, part, preconditioner)
        weights, scales = self.weights(replies), 1 if preconditioner is None else preconditioner
        return self._trims[part.name].combine(replies, part, weights, max_byzantine, scales)

    def save(self) -> dict[str, Any]:
        return super().save() | {"conflicts": {key: t.save() for key, t in self._trims.items()}}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        for part, trim in saved["conflicts"].items():
            self._trims[part].restore(trim)
