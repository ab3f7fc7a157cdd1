"""Stage 1: whom to ask."""

from functools import cache, partial

from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, Transport


class Selection:
    def __init__(self, transport: Transport, registry: ClientRegistry, kit: CoordinatorKit) -> None:
        plan = kit.settings.plan
        self._transport, self._registry, self._quorum = transport, registry, plan.network.quorum
        self._is_study = plan.task.is_study
        self._needed = cache(partial(plan.defense.clients_needed, has_reference=kit.uses_reference))

    def select(self) -> Cohort:
        names = self._registry.active(self._transport.members())
        return Cohort(names, self.quorum(len(names)), self._registry.remaining_byzantine)

    def quorum(self, asked: int) -> int:
        """A missing client may be honest, so those who answer must withstand all the liars left."""
        needed = self._needed(self._registry.remaining_byzantine)
        # Without some site, a study's estimates would be those of other rows.
        default = asked - self._registry.remaining_byzantine if self._is_study else asked // 2 + 1
        return max(needed, min(self._quorum or default, asked))
