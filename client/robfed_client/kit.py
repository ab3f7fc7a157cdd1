"""A client's kit: its settings, its identity and, in experiments, its rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from robfed_client.behavior import Behavior, HonestBehavior
from robfed_client.runtime import ClientRuntime
from robfed_common.config import files
from robfed_common.config.base import ClientName, Natural, NonNegative, Settings, Share, added
from robfed_common.config.clients import AttackTarget, Byzantine
from robfed_common.config.execution import NetworkSettings
from robfed_common.config.tables import TableSettings
from robfed_common.config.tasks import AnyTask
from robfed_common.data.shard import Shard, read_shard
from robfed_common.errors import InputError
from robfed_common.storage import write_text

log = logging.getLogger("robfed")

SETTINGS_FILE = "client.toml"
ROWS_FOLDER = "rows"

# An attacker that knows only its own rows takes this many splits of them for honest clients.
OWN_SPLITS = 5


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
    target: AttackTarget


@dataclass(frozen=True)
class ClientKit:
    """`shards` holds the client's own shard under its name or, for an attacker, all it knows."""

    settings: ClientSettings
    shards: Mapping[str, Shard]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / SETTINGS_FILE, files.to_toml(self.settings))
        for name, shard in self.shards.items():
            shard.save(folder / ROWS_FOLDER / name)

    @classmethod
    def load(cls, folder: Path, settings: ClientSettings) -> Self:
        shards = {path.name: Shard.load(path) for path in sorted(folder.glob(f"{ROWS_FOLDER}/*/"))}
        if not shards:
            raise InputError(f"The kit {folder} holds no rows. Name this site's file with --data.")
        return cls(settings, shards)

    @classmethod
    def with_files(cls, settings: ClientSettings, file: Path, validation: Path | None) -> Self:
        shard = read_shard(
            file,
            validation,
            tables=settings.data,
            task=settings.task,
            held_out_share=settings.held_out_share,
            seed=settings.seed,
        )
        for records in filter(None, (shard.train, shard.validation if validation else None)):
            for finding in records.inspection.findings:
                log.warning("%s", finding)
        return cls(settings, {settings.name: shard})

    def runtime(
        self, out: Path, *, write_ahead: bool = True, owner: Sequence[str] = ()
    ) -> ClientRuntime:
        task, seed = self.settings.task, self.settings.seed
        return ClientRuntime(
            self._behavior(out), task, seed, out, write_ahead=write_ahead, owner=owner
        )

    def _behavior(self, out: Path) -> Behavior:
        settings, own = self.settings, self.shards.get(self.settings.name)
        if settings.attack is None:
            if own is None:
                raise InputError(f"The kit of {settings.name} has no rows of its own. Use --data.")
            return HonestBehavior(settings.name, own, out)
        from robfed_client.attacks.attacker import Attacker  # an honest site never loads this

        known = self.shards
        if own is not None:
            known = {f"split {at}": part for at, part in enumerate(own.split(OWN_SPLITS))}
        return Attacker(settings.attack, known, settings.target, settings.seed)


def read_settings(folder: Path) -> ClientSettings:
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(
            f"{folder} is not a client's kit: it has no {SETTINGS_FILE}. "
            "`robfed provision` writes one for each client, under clients/."
        )
    return files.load_versioned(ClientSettings, folder / SETTINGS_FILE)
