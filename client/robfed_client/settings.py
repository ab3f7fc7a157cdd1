"""What a client's kit says of the run."""

from typing import Literal

from pydantic import Field

from robfed_common.catalogue import AnyTask
from robfed_common.settings.base import (
    ClientName,
    Count,
    Natural,
    NonNegative,
    Settings,
    Share,
    added,
)
from robfed.config.clients import AttackTarget, Byzantine
from robfed_common.wire.settings import NetworkSettings
from robfed_common.privacy.settings import Privacy
from robfed_common.data.settings import TableSettings


class ClientSettings(Settings):
    """Written by whoever provisions the federation, so it names no file of the site's."""

    format: Literal[1] = 1
    name: ClientName
    coordinator: str
    seed: Natural
    held_out_share: Share = 0.0
    jitter: NonNegative = 0.0
    data: TableSettings = Field(default_factory=TableSettings)
    task: AnyTask
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    attack: Byzantine | None = None
    place: Natural = added(0)  # among the attackers that collude
    min_count: Count = added(1)  # a policy can raise it
    privacy: Privacy = added(Privacy())
    group: tuple[ClientName, ...] = added(())  # for secure sums
    weighs_by_rows: bool = added(True)  # within that group
    target: AttackTarget  # last, so that a file that is cut off lacks it
