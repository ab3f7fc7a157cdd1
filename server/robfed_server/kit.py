"""The coordinator's kit: the plan, who may join, and the rows that the coordinator holds."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from robfed_common.data.reading_hashes import differing_keys, reading_hashes
from robfed_common.data.records import Records
from robfed_common.data.records_file import load_records, save_records
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.migrations import upgraded
from robfed_common.settings import files
from robfed_common.settings.base import ClientName, Settings
from robfed_server.plan import Plan

SETTINGS_FILE = "coordinator.toml"
ROWS_FOLDER = "rows"


class CoordinatorSettings(Settings):
    """The contents of `coordinator.toml`.

    `host` is the name that clients dial. With `ask_clients`, the clients score the model on their
    held-out rows.
    """

    format: Literal[2] = 2
    host: str
    ask_clients: bool = False
    rows: tuple[Literal["test", "reference"], ...] = ()
    read_with: tuple[str, ...] = ()  # hashes of the [data] settings that those rows were read with
    dealt_with: dict[str, str] = Field(default_factory=dict)  # likewise for a data.source
    groups: tuple[tuple[ClientName, ...], ...] = ()  # for secure sums
    plan: Plan


@dataclass(frozen=True)
class CoordinatorKit:
    """The coordinator's settings, with its test rows and reference rows."""

    settings: CoordinatorSettings
    test: Records | None = None
    reference: Records | None = None

    def __post_init__(self) -> None:
        defense = self.settings.plan.defense
        if defense.needs_reference and self.reference is None and not defense.trusted:
            raise InputError(
                "defense.rule needs reference rows, and the coordinator's kit has none. "
                "Set data.reference, and provision again."
            )

    @property
    def is_tested_by_clients(self) -> bool:
        return self.test is None and self.settings.ask_clients

    @property
    def uses_reference(self) -> bool:
        """Returns whether the defence uses the reference rows.

        A rule that the user names is used without them, unless it needs them.
        """
        defense = self.settings.plan.defense
        return self.reference is not None and (defense.rule is None or defense.needs_reference)

    def save(self, folder: Path) -> None:
        both = {"test": self.test, "reference": self.reference}
        held = {name: records for name, records in both.items() if records is not None}
        hashes = reading_hashes(self.settings.plan.data)
        settings = self.settings.model_copy(update={"rows": tuple(held), "read_with": hashes})
        (folder / ROWS_FOLDER).mkdir(parents=True, exist_ok=True)
        write_text(folder / SETTINGS_FILE, files.to_kit_file(settings))
        for name, records in held.items():
            save_records(records, folder / ROWS_FOLDER / f"{name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads a kit from its folder.

        A kit that has lost its reference rows is refused, since it would silently defend less well.
        """
        settings = read_settings(folder)
        if settings.rows and (keys := differing_keys(settings.plan.data, settings.read_with)):
            raise InputError(
                f"{' and '.join(keys)} changed in {folder / SETTINGS_FILE} after the kit's "
                "rows were read. Change it back, or provision again."
            )
        held = {name: load_records(folder / ROWS_FOLDER / f"{name}.npz") for name in settings.rows}
        return cls(settings, **held)


def read_settings(folder: Path) -> CoordinatorSettings:
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(
            f"{folder} is not a coordinator's kit: it has no {SETTINGS_FILE}. "
            "`robfed provision` writes one, as coordinator/."
        )
    return files.load_kit_file(
        CoordinatorSettings, folder / SETTINGS_FILE, partial(upgraded, "coordinator kit")
    )
