"""`[network]`: how long each end waits for the other, and how much it takes in."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field

from robfed_common.settings.base import Count, NonNegative, Positive, Settings
from robfed_common.settings.features import Asset, Feature

Port = Annotated[int, Field(ge=0, le=65535)]

MAX_PINGS_PER_SECOND = 100


class StragglerCutoff(Settings):
    """The settings that stop waiting for slow clients.

    Once all but `max_byzantine` have replied, the rest get `factor` times as long again.
    """

    factor: Positive = 2.0
    floor: Positive = 1.0


class NetworkSettings(Settings):
    """The `[network]` table. Times are in seconds."""

    port: Port = 0
    deadline: Positive = 60.0
    join_wait: Positive = 600.0
    quorum: Count | None = None
    quorum_wait: NonNegative = 300.0
    straggler_cutoff: StragglerCutoff | None = None
    reconnect_wait: Positive = 3600.0
    keepalive: Annotated[float, Field(ge=0.1)] = 10.0
    max_message_mib: Annotated[int, Field(ge=1, le=2047)] = 64
    max_connections: Count | None = None
    calls_per_second: Positive = 10.0
    use_proxy: bool = False
    bfloat16: bool = False

    def features(self) -> Iterator[Feature]:
        if self.bfloat16:
            yield Feature("network.bfloat16", [Asset.SHORT_NUMBERS], [Asset.EXACT_GRADIENTS])

    def among(self, members: int) -> Self:
        """Returns a copy whose pings are rarer if there are many members.

        A round takes longer with more members, so at a fixed rate the pings' cost would grow as n².
        """
        keepalive = max(self.keepalive, members / MAX_PINGS_PER_SECOND)
        return self.model_copy(update={"keepalive": keepalive})
