"""A pipeline of pre-aggregators, followed by a rule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from robfed_common.aggregation import rules
from robfed_common.aggregation.bulyan import Bulyan
from robfed_common.aggregation.custom import CustomRule
from robfed_common.aggregation.dnc import DivideAndConquer
from robfed_common.aggregation.fltrust import FlTrust
from robfed_common.aggregation.points import Aggregate, Points, Vectors
from robfed_common.aggregation.preaggregators import AnyPreAggregator, Bucketing, Rng
from robfed_common.aggregation.weights import cap_weights
from robfed_common.arrays import Vector
from robfed_common.settings.base import NameOrTable, Settings

AnyRule = Annotated[
    rules.Mean
    | rules.Median
    | rules.TrimmedMean
    | rules.GeometricMedian
    | rules.Krum
    | rules.MultiKrum
    | rules.CenteredClipping
    | rules.CovarianceFilter
    | rules.SpectralTrim
    | Bulyan
    | DivideAndConquer
    | FlTrust
    | CustomRule,
    Field(discriminator="kind"),
    NameOrTable,
]

# Beyond this many points, buckets are computed as vectors, and not through a mixing matrix.
MANY = 512

# How many n × n matrices of float64 a stage that compares pairs may hold at once.
PAIRWISE_MATRICES = 6


def default_max_byzantine(clients: int) -> int:
    """Returns how many hostile clients to withstand when the user does not say."""
    return (clients - 1) // 4


class Pipeline(Settings):
    """Combines vectors by applying the steps in `before`, and then `rule`."""

    before: tuple[AnyPreAggregator, ...] = ()
    rule: AnyRule

    def __str__(self) -> str:
        return " + ".join(stage.kind for stage in (*self.before, self.rule))

    @property
    def is_plain_mean(self) -> bool:
        return self.rule.kind == "mean" and not self.before

    @property
    def is_random(self) -> bool:
        return any(stage.is_random for stage in (*self.before, self.rule))

    def clients_needed(self, max_byzantine: int) -> int:
        """Returns the fewest clients with which all the stages withstand `max_byzantine`."""
        needed = self.rule.clients_needed(max_byzantine)
        for step in reversed(self.before):
            needed = step.clients_needed(needed, max_byzantine)
        return needed

    def pairwise_bytes(self, clients: int) -> int:
        """Returns the memory that is quadratic in the clients.

        Only the first step can shrink it.
        """
        steps = self.before
        if steps and isinstance(steps[0], Bucketing):
            clients, steps = -(-clients // steps[0].size), steps[1:]
        return 8 * PAIRWISE_MATRICES * clients**2 if steps or self.rule.compares_pairs else 0

    def infeasibility(self, clients: int, max_byzantine: int) -> str | None:
        """Says why the pipeline has too few clients, and which numbers would work.

        Returns None if there are enough.
        """
        needed = self.clients_needed(max_byzantine)
        if clients >= needed:
            return None
        workable = [count for count in range(clients) if self.clients_needed(count) <= clients]
        lower = f", or max_byzantine of at most {workable[-1]}" if workable else ""
        return (
            f"{self} cannot withstand {max_byzantine} hostile clients of {clients}: "
            f"it needs at least {needed} clients{lower}"
        )

    def combine(
        self,
        vectors: Vectors,
        max_byzantine: int,
        random: Rng,
        weights: Vector | None = None,
        state: Any = None,
        names: Sequence[str] | None = None,
        reference: Vector | None = None,
    ) -> Aggregate:
        """Combines (n, d) vectors into one (d,). They must be finite, and are left unchanged."""
        points = replace(Points.of(vectors, weights), names=names, reference=reference)
        return self.reduce(points, max_byzantine, random, state)

    def reduce(
        self,
        points: Points,
        max_byzantine: int,
        random: Rng,
        state: Any = None,
    ) -> Aggregate:
        """Applies the steps and the rule to `points`, with the weights capped at each stage."""

        def bounded(points: Points) -> int:
            # The bound applies only past the breakdown point, where it keeps the arithmetic
            # defined.
            return min(max_byzantine, (len(points) - 1) // 2)

        def capped(points: Points) -> Points:
            if max_byzantine == 0 or points.is_uniform:
                return points
            return replace(points, weights=cap_weights(points.weights, max_byzantine))

        points, steps = capped(points), self.before
        if (
            len(points) > MANY
            and points.mixing is None
            and steps
            and isinstance(steps[0], Bucketing)
        ):
            buckets, spread = steps[0].formed(points, random)
            rest = Pipeline(before=steps[1:], rule=self.rule)
            result = rest.reduce(buckets, max_byzantine, random, state)
            return (
                result if result.shares is None else result._replace(shares=spread(result.shares))
            )
        for step in steps:
            # Buckets gather weight, so the cap must hold again after each step.
            points = capped(step.apply(points, bounded(points), random))
        return self.rule.update(points, bounded(points), state, random)
