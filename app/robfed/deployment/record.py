"""`authority/`: what is kept back from every kit, so that members can come and go later."""

from functools import partial
from pathlib import Path
from typing import Literal

from robfed.config.clients import SiteSettings
from robfed_client.settings import ClientSettings
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.migrations import upgraded
from robfed_common.settings import files
from robfed_common.settings.base import Settings

_FILE = "authority/federation.toml"


class ProvisionRecord(Settings):
    """The record that provisioning keeps for later changes of membership.

    `newcomer` is what a new member's settings start from. `image` is for containers. With
    `invites`, sites make their own keys.
    """

    format: Literal[2] = 2
    image: str
    invites: bool = False
    sites: tuple[SiteSettings, ...] = ()
    newcomer: ClientSettings

    def save(self, federation: Path) -> None:
        write_text(federation / _FILE, files.to_kit_file(self))


def read_record(federation: Path) -> ProvisionRecord:
    if not is_federation(federation):
        raise InputError(
            f"{federation} has no {_FILE}. Name the folder that `robfed provision --out` wrote."
        )
    return files.load_kit_file(
        ProvisionRecord, federation / _FILE, partial(upgraded, "provision record")
    )


def is_federation(folder: Path) -> bool:
    return (folder / _FILE).is_file()
