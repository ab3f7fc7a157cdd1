"""The coordinator's kit: the plan, who may join, and the rows that the coordinator holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from robfed_common.config import files
from robfed_common.config.base import Settings
from robfed_common.config.run import Plan
from robfed_common.data.records import Records
from robfed_common.errors import InputError

SETTINGS_FILE = "coordinator.toml"


class CoordinatorSettings(Settings):
    """`host` is the name that clients dial. With `ask_clients`, they score their held-out rows."""

    format: Literal[1] = 1
    host: str
    ask_clients: bool = False
    plan: Plan


@dataclass(frozen=True)
class CoordinatorKit:
    settings: CoordinatorSettings
    test: Records | None = None
    reference: Records | None = None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS_FILE).write_text(files.to_toml(self.settings), encoding="utf-8")
        for name, records in (("test", self.test), ("reference", self.reference)):
            if records is not None:
                records.save(folder / f"{name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        paths = folder / "test.npz", folder / "reference.npz"
        return cls(read_settings(folder), *(Records.load(p) if p.exists() else None for p in paths))


def read_settings(folder: Path) -> CoordinatorSettings:
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(
            f"{folder} is not a coordinator's kit: it has no {SETTINGS_FILE}. "
            "`robfed provision` writes one, as coordinator/."
        )
    return files.load(CoordinatorSettings, folder / SETTINGS_FILE)
