"""Steps, then a rule."""

from dataclasses import replace

from robfed_common.aggregation.cloud import Cloud, Combined, Vectors
from robfed_common.aggregation.rules import AnyRule
from robfed_common.aggregation.steps import AnyStep, Bucketing, Chance
from robfed_common.aggregation.weights import cap_weights
from robfed_common.arrays import Vector
from robfed_common.config.base import Settings


def default_budget(clients: int) -> int:
    """How many hostile clients to withstand when the user does not say."""
    return (clients - 1) // 4


class Pipeline(Settings):
    before: tuple[AnyStep, ...] = ()
    rule: AnyRule

    def __str__(self) -> str:
        return " + ".join(stage.kind for stage in (*self.before, self.rule))

    @property
    def is_random(self) -> bool:
        return any(isinstance(step, Bucketing) for step in self.before)

    def clients_needed(self, max_byzantine: int) -> int:
        needed = self.rule.clients_needed(max_byzantine)
        for step in reversed(self.before):
            needed = step.clients_needed(needed, max_byzantine)
        return needed

    def objection(self, clients: int, max_byzantine: int) -> str | None:
        """Why these numbers break the rule, with numbers that would work."""
        needed = self.clients_needed(max_byzantine)
        if clients >= needed:
            return None
        workable = [budget for budget in range(clients) if self.clients_needed(budget) <= clients]
        lower = f", or max_byzantine of at most {workable[-1]}" if workable else ""
        return (
            f"{self} cannot withstand {max_byzantine} hostile clients of {clients}: "
            f"it needs at least {needed} clients{lower}"
        )

    def combine(
        self,
        vectors: Vectors,
        max_byzantine: int,
        random: Chance,
        weights: Vector | None = None,
        previous: Vector | None = None,
    ) -> Combined:
        """(n, d) -> (d,). The vectors are finite, and are left unchanged."""
        return self.reduce(Cloud.of(vectors, weights), max_byzantine, random, previous)

    def reduce(
        self,
        cloud: Cloud,
        max_byzantine: int,
        random: Chance,
        previous: Vector | None = None,
    ) -> Combined:
        def budget(cloud: Cloud) -> int:
            # Binds only past the breakdown point, where it keeps the arithmetic defined.
            return min(max_byzantine, (len(cloud) - 1) // 2)

        def capped(cloud: Cloud) -> Cloud:
            if max_byzantine == 0 or cloud.is_uniform:
                return cloud
            return replace(cloud, weights=cap_weights(cloud.weights, max_byzantine))

        cloud = capped(cloud)
        for step in self.before:
            # Buckets gather weight, so the cap must hold again after each step.
            cloud = capped(step.apply(cloud, budget(cloud), random))
        return self.rule.combine(cloud, budget(cloud), previous)
