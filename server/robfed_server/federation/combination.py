"""Stage 5: one vector from all the clients'. This is the Agg of the papers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Operation, Part
from robfed_common.training.preconditioner import Preconditioner
from robfed_server.federation.replies import Replies


class Combiner(Protocol):
    """What a federation needs to know of the rule, or the defence, that is in use."""

    is_named: bool
    averages_iterates: bool
    takes_moments: bool

    @property
    def is_plain_mean(self) -> bool: ...
    def request_for(self, request: Operation) -> Operation: ...
    def trimmed(self, replies: Replies, part: Part) -> Vector: ...
    def preconditioner(self, replies: Replies, model: Vector) -> Preconditioner: ...


class Combining(Protocol):
    @property
    def combiner(self) -> Combiner: ...
    def combine(
        self, replies: Replies, part: Part, preconditioner: Preconditioner | None
    ) -> Vector: ...


@dataclass(frozen=True)
class Aggregates:
    """The result of an exchange, as an algorithm sees it.

    Each part is combined when it is asked for.
    """

    _combination: Combining
    _replies: Replies

    def of(self, part: Part | None = None, preconditioner: Preconditioner | None = None) -> Vector:
        """Returns the aggregate of a part, by default the first.

        With the `preconditioner` of the step to come, replies are judged in its units.
        Otherwise a liar could hide a large push in the coordinates that take long steps.
        """
        part = part or self._replies.parts[0]
        if part.is_statistic:
            return self._combination.combiner.trimmed(self._replies, part)
        return self._combination.combine(self._replies, part, preconditioner)

    def coordinatewise(self, part: Part) -> Vector:
        """Returns an aggregate that is safe for Adam.

        Adam would magnify a lie in any coordinate where the truth is near zero.

        Unless the user named a rule, each coordinate stays within the honest clients' range.
        """
        combiner = self._combination.combiner
        return self.of(part) if combiner.is_named else combiner.trimmed(self._replies, part)

    def preconditioner(self, model: Vector) -> Preconditioner:
        """Returns the model's preconditioner that the replies to `SecondMoments` make together."""
        return self._combination.combiner.preconditioner(self._replies, model)

    def summed(self, total: Part, factors: Mapping[Part, float]) -> "Aggregates":
        """Returns aggregates of one part, `total`: each client's weighted sum of its own parts."""
        return Aggregates(self._combination, self._replies.summed(total, factors))
