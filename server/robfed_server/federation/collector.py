"""Stages 1 to 3 together, which turn a request into valid replies. They need no briefing."""

from collections.abc import Collection
from functools import partial

from robfed_common.data.profile import Profile
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Operation
from robfed_common.tasks.operations import Describe
from robfed_server.federation.exchange import Exchanges
from robfed_server.federation.latecomers import Latecomers
from robfed_server.federation.losses import RoundLosses
from robfed_server.federation.replies import Replies
from robfed_server.federation.screening import (
    Screening,
    screen_answer,
    screen_profile,
    screen_profiles,
)
from robfed_server.federation.selection import Selection
from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, Transport


class Collector:
    """A pipeline that selects clients, sends them a request, and validates their replies."""

    def __init__(self, transport: Transport, registry: ClientRegistry, kit: CoordinatorKit) -> None:
        self.selection = Selection(transport, registry, kit)
        plan = kit.settings.plan
        self.exchanges = Exchanges(
            transport, bfloat16=plan.network.bfloat16, batch_size=plan.algorithm.rows_per_batch
        )
        self._has_groups = bool(kit.settings.groups)
        self.screening = Screening(registry, self.selection, transport.obstacle)
        self.losses = RoundLosses()
        self.latecomers: Latecomers | None = None  # once there is a schema

    def profiles(self) -> dict[str, Profile]:
        """Asks the clients to describe their data, and returns the valid profiles by name."""
        cohort = self.selection.select()
        arrived = self.exchanges.send(Describe(), cohort, 0)
        screen = partial(self.screening.screen, arrived, cohort, self.exchanges.count)
        if not self._has_groups:
            return screen(screen_profile)
        groups = screen(screen_profiles).values()
        return {name: profile for members in groups for name, profile in members.items()}

    def collect(
        self, request: Operation, dimensions: Dimensions, only: Collection[str] = ()
    ) -> Replies:
        """Sends a request, and returns the valid replies.

        If `only` names some clients, they alone are asked, and one answer is enough.
        """
        cohort = self.selection.select(self.exchanges.round * request.is_training)
        if only:
            cohort = Cohort([name for name in cohort.names if name in only], 1, 0)
        arrived, number = self.exchanges.ask(request, cohort, dimensions), self.exchanges.count
        if self.latecomers:
            arrived = self.latecomers.meet(arrived)
        sizes = request.reply_sizes(dimensions)
        check = partial(screen_answer, sizes=sizes, dtype=dimensions.dtype)
        valid = self.screening.screen(arrived, cohort, number, check)
        liars = self.selection.byzantine_left(cohort)
        if not only:
            self.losses.note(self.exchanges.round, arrived, valid, liars)
        return Replies(request, number, valid, max_byzantine=liars)
