"""Each site's own sums, from one fixed set of sites."""

from collections.abc import Sequence
from dataclasses import dataclass

from robfed_common.data.spelling import listing
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Operation
from robfed_server.federation.collector import Collector
from robfed_server.federation.replies import Parts
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import QuorumLostError


@dataclass(frozen=True)
class Sites:
    """The sites of a study, which give their sums one by one.

    Under secure sums, a "site" is a group.
    """

    collector: Collector
    registry: ClientRegistry
    dimensions: Dimensions

    @property
    def max_byzantine(self) -> int:
        return self.registry.remaining_byzantine

    @property
    def are_groups(self) -> bool:
        return bool(self.registry.groups)

    def ask(self, request: Operation) -> dict[str, Parts]:
        """Sends a request, and returns each site's sums.

        A site that joined after the profiles has no known size, and is left out.
        """
        replies, records = self.collector.collect(request, self.dimensions), self.registry.records
        sums: dict[str, Parts] = {
            name: {part: rows * vector for part, vector in parts.items()}
            for name, parts in replies.by_client.items()
            if (rows := records[name].rows)
        }
        if len(sums) <= 2 * self.max_byzantine:
            raise QuorumLostError(f"Too few sites take part: {listing(sums) or 'none'}.")
        return sums

    def left_out(self, present: Sequence[str]) -> list[str]:
        """Returns a warning for each site whose rows are not in a result."""
        reasons = {
            name: record.status()[1] or ("missed an exchange" if record.rows else "joined too late")
            for name, record in sorted(self.registry.records.items())
            if name not in present
        }
        return [f"The results leave out {name}, which {why}." for name, why in reasons.items()]
