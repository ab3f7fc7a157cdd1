"""The clients as an algorithm sees them: it sends a request, and gets aggregates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from robfed_common.arrays import Vector
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Operation
from robfed_common.training.preconditioner import Preconditioner
from robfed_server.federation.collector import Collector
from robfed_server.federation.combination import Aggregates, Combining
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry

Stage = Callable[[Replies], Replies]


@dataclass(frozen=True)
class Federation:
    """An algorithm's only access to the clients."""

    _collector: Collector
    _stages: Sequence[Stage]  # between validation and combination, in order
    _combination: Combining
    _dimensions: Dimensions
    _registry: ClientRegistry

    def typical_rows(self) -> float:
        return self._registry.typical_rows()

    def size(self) -> int:
        return len(self._registry.members)

    def rows_per_validation_row(self) -> float:
        return self._registry.rows_per_validation_row()

    @property
    def is_plain_mean(self) -> bool:
        """Returns whether aggregates are plain means, and so true gradients of one function."""
        return self._combination.combiner.is_plain_mean and self.sampled_share == 1

    @property
    def has_named_rule(self) -> bool:
        """Whether the user named a rule, in place of the default defence."""
        return self._combination.combiner.is_named

    @property
    def sampled_share(self) -> float:
        """Returns the share of the clients that each round asks."""
        return self._collector.selection.share

    @property
    def averages_iterates(self) -> bool:
        """Whether the defence relies on an averaged model, against liars who strike late."""
        return self._combination.combiner.averages_iterates and not self.is_plain_mean

    @property
    def takes_moments(self) -> bool:
        """Whether the defence can pool second moments, and judge gradients in their units."""
        return self._combination.combiner.takes_moments

    def ask(self, request: Operation) -> Aggregates:
        """Runs one exchange, and returns the aggregates of what passes the stages."""
        request = self._combination.combiner.request_for(request)
        replies = self._collector.collect(request, self._dimensions)
        for stage in self._stages:
            replies = stage(replies)
        return Aggregates(self._combination, replies)

    def aggregate(self, request: Operation, preconditioner: Preconditioner | None = None) -> Vector:
        """Runs one exchange whose reply has one part, and returns that part's aggregate."""
        return self.ask(request).of(preconditioner=preconditioner)
