"""`authority/`: what is kept back from every kit, so that members can come and go later."""

from pathlib import Path
from typing import Literal

from robfed_client.settings import ClientSettings
from robfed_common.settings import files
from robfed_common.settings.base import Settings
from robfed.config.clients import SiteSettings
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text

_FILE = "authority/federation.toml"


class ProvisionRecord(Settings):
    """`newcomer` is what a new member's settings start from. `image` is for containers."""

    format: Literal[1] = 1
    image: str
    sites: tuple[SiteSettings, ...] = ()
    newcomer: ClientSettings

    def save(self, federation: Path) -> None:
        write_text(federation / _FILE, files.to_toml(self))


def read_record(federation: Path) -> ProvisionRecord:
    if not is_federation(federation):
        raise InputError(
            f"{federation} has no {_FILE}. Name the folder that `robfed provision --out` wrote."
        )
    return files.load_versioned(ProvisionRecord, federation / _FILE)


def is_federation(folder: Path) -> bool:
    return (folder / _FILE).is_file()
