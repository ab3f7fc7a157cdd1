"""What a client's kit says of the run."""

from typing import Literal

from pydantic import Field

from robfed_client.attacks.settings import AttackTarget, Byzantine
from robfed_client.privacy.disclosure import MIN_COUNT
from robfed_common.catalogue import AnyTask
from robfed_common.data.settings import TableSettings
from robfed_common.privacy.settings import Privacy
from robfed_common.protocol.allowance import Allowance
from robfed_common.settings.base import ClientName, Count, Natural, NonNegative, Settings, Share
from robfed_common.settings.plugins import FunctionName
from robfed_common.wire.settings import NetworkSettings


class ClientSettings(Settings):
    """The contents of a kit's client.toml.

    Whoever provisions the federation writes it, so it names no file of the site's.
    """

    format: Literal[2] = 2
    name: ClientName
    coordinator: str
    seed: Natural
    held_out_share: Share = 0.0
    jitter: NonNegative = 0.0
    data: TableSettings = Field(default_factory=TableSettings)
    task: AnyTask
    algorithm: FunctionName | None = None  # loaded only if the operator names it too
    allowance: Allowance
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    attack: Byzantine | None = None
    place: Natural = 0  # among the attackers that collude
    min_count: Count = MIN_COUNT  # a policy can raise it
    privacy: Privacy = Field(default_factory=Privacy)
    group: tuple[ClientName, ...] = ()  # for secure sums
    weighs_by_rows: bool = True  # within that group
    target: AttackTarget

    @property
    def is_private(self) -> bool:
        """Returns whether the run is under differential privacy."""
        return self.privacy.epsilon is not None
