"""Combines replies by the configured rule. The default defence extends this class."""

from functools import cache
from typing import Any

import numpy as np

from robfed_common.aggregation import Aggregate, Pipeline
from robfed_common.aggregation.rules import TrimmedMean
from robfed_common.arrays import Vector
from robfed_common.defense.moments import pooled_preconditioner
from robfed_common.protocol.operation import Operation, Part
from robfed_common.randomness import generator
from robfed_common.settings.features import Asset, Feature, first_conflict
from robfed_common.training.operations.moments import MOMENT_AXES, MOMENT_DIAGONAL
from robfed_common.training.preconditioner import Preconditioner
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.replies import Replies
from robfed_server.plan import Plan
from robfed_server.registry import ClientRegistry

# Sites' axes cannot be summed, and the long steps that they allow would magnify any noise.
_MOMENTS = Feature(
    "second moments",
    [Asset.SINGLE_REPLIES, Asset.EXACT_REPLIES, Asset.EXACT_GRADIENTS, Asset.EVERY_SITE],
)


class RuleCombiner:
    """A combiner that applies the configured aggregation rule to the replies."""

    averages_iterates = False

    def __init__(self, plan: Plan, registry: ClientRegistry) -> None:
        self.is_named = plan.defense.rule is not None
        self._registry, self._weights = registry, ClientWeights(registry, plan.defense)
        self._seed = plan.seed if plan.defense.seed is None else plan.defense.seed
        self._pipeline = cache(plan.defense.pipeline)
        self._rule_states: dict[str, Any] = {}
        # A named rule compares gradients without the axes, so a lie could hide between them.
        is_judged = not self.is_named or self.is_plain_mean
        self.takes_moments = is_judged and not first_conflict([_MOMENTS, *plan.features()])

    def __str__(self) -> str:
        return str(self._pipeline(self._registry.max_byzantine))

    @property
    def is_plain_mean(self) -> bool:
        return self._pipeline(self._registry.cohort_byzantine).is_plain_mean

    def request_for(self, request: Operation) -> Operation:
        """Returns what the clients are asked, when an algorithm wants `request` answered."""
        return request

    def suits_blocks(self, replies: Replies, part: Part) -> bool:
        """Returns whether a large cohort's replies may be combined block by block.

        They may if the rule compares replies in pairs, and the user did not name it.
        """
        return not (self.is_named or self.is_plain_mean)

    def combine(
        self, replies: Replies, part: Part, preconditioner: Preconditioner | None
    ) -> Aggregate:
        """Returns the aggregate of one part, judging the replies in the preconditioner's units."""
        if preconditioner is None or self.is_plain_mean:
            return self._combine(replies, part, 1.0)
        scaled = self._combine(replies.scaled(part, preconditioner), part, preconditioner.scales)
        return scaled._replace(vector=scaled.vector / preconditioner.scales)

    def _combine(self, replies: Replies, part: Part, scales: Vector | float) -> Aggregate:
        """Applies the rule to replies that have already been multiplied by `scales`."""
        max_byzantine = replies.max_byzantine
        pipeline = self._pipeline(max_byzantine)
        aggregate = pipeline.combine(
            replies.vectors(part),
            max_byzantine,
            self.random(replies, part.name) if pipeline.is_random else None,
            self.weights(replies),
            self._rule_states.get(part.name),
            replies.names,
            None if replies.reference is None else replies.own(part),
        )
        if aggregate.state is not None:
            self._rule_states[part.name] = aggregate.state
        return aggregate

    def trimmed(self, replies: Replies, part: Part) -> Vector:
        """Returns the trimmed mean, whose every coordinate lies within the honest range."""
        if not self.has_honest_majority(replies):
            return replies.own(part)
        # With the plain mean, smoothness is not trimmed either: the step must suit every client.
        trim = 0 if self.is_plain_mean else replies.max_byzantine
        pipeline = Pipeline(rule=TrimmedMean())
        return pipeline.combine(replies.vectors(part), trim, None, self.weights(replies)).vector

    def preconditioner(self, replies: Replies, model: Vector) -> Preconditioner:
        """Pools the replies to `SecondMoments`."""
        diagonals, axes = (np.stack(replies.vectors(p)) for p in (MOMENT_DIAGONAL, MOMENT_AXES))
        liars = 0 if self.is_plain_mean else min(replies.max_byzantine, (len(axes) - 1) // 2)
        return pooled_preconditioner(diagonals, axes, self.weights(replies), liars, model)

    def weights(self, replies: Replies) -> Vector:
        """Returns the clients' weights, capped unless the rule is the plain mean."""
        return self._weights.of(replies.names, 0 if self.is_plain_mean else replies.max_byzantine)

    def random(self, replies: Replies, purpose: str) -> np.random.Generator:
        """Returns a generator that depends on the defence's seed, the exchange and the purpose."""
        return generator(self._seed, replies.exchange, purpose)

    def has_honest_majority(self, replies: Replies) -> bool:
        """Returns whether a vote is safe. Without a reference, the run's start has seen to that."""
        return replies.reference is None or 2 * replies.max_byzantine < len(replies.by_client)

    def conclude(self) -> None:
        """Raises `ContestedError` if the final model rests on a vote that decided nothing."""

    def anomalies(self, name: str) -> dict[str, bool]:
        """Returns the anomaly flags that this combiner has for a client."""
        return {}

    def save(self) -> dict[str, Any]:
        return {"rule_states": dict(self._rule_states)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._rule_states = dict(saved["rule_states"])
