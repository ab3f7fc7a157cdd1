"""The coordinator's kit: the plan, who may join, and the rows that the coordinator holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from robfed_common.settings import files
from robfed_common.settings.base import ClientName, Settings, added
from robfed_common.data.reading_hashes import differing_keys, reading_hashes
from robfed_server.plan import Plan
from robfed_common.data.records import Records
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text

SETTINGS_FILE = "coordinator.toml"
ROWS_FOLDER = "rows"
_READING_FILE = "rows.toml"


class CoordinatorSettings(Settings):
    """`host` is the name that clients dial. With `ask_clients`, they score their held-out rows."""

    format: Literal[1] = 1
    host: str
    ask_clients: bool = False
    rows: tuple[Literal["test", "reference"], ...] = ()
    groups: tuple[tuple[ClientName, ...], ...] = added(())  # for secure sums
    plan: Plan


class _Reading(Settings):
    """Hashes of the `[data]` settings with which the kit's rows were read from their tables."""

    format: Literal[1] = 1
    hashes: tuple[str, ...]


@dataclass(frozen=True)
class CoordinatorKit:
    settings: CoordinatorSettings
    test: Records | None = None
    reference: Records | None = None

    def __post_init__(self) -> None:
        if self.settings.plan.defense.needs_reference and self.reference is None:
            raise InputError(
                "defense.rule needs reference rows, and the coordinator's kit has none. "
                "Set data.reference, and provision again."
            )

    @property
    def uses_reference(self) -> bool:
        """A rule that the user names is used alone, unless it needs them."""
        defense = self.settings.plan.defense
        return self.reference is not None and (defense.rule is None or defense.needs_reference)

    def save(self, folder: Path) -> None:
        both = {"test": self.test, "reference": self.reference}
        held = {name: records for name, records in both.items() if records is not None}
        settings = self.settings.model_copy(update={"rows": tuple(held)})
        (folder / ROWS_FOLDER).mkdir(parents=True, exist_ok=True)
        write_text(folder / SETTINGS_FILE, files.to_toml(settings))
        for name, records in held.items():
            records.save(folder / ROWS_FOLDER / f"{name}.npz")
        if held:
            reading = _Reading(hashes=reading_hashes(settings.plan.data))
            write_text(folder / _READING_FILE, files.to_toml(reading))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """A kit that has lost its reference rows is refused: it would defend less, in silence."""
        settings = read_settings(folder)
        if (folder / _READING_FILE).exists():  # the first release wrote none
            hashes = files.load_versioned(_Reading, folder / _READING_FILE).hashes
            if keys := differing_keys(settings.plan.data, hashes):
                raise InputError(
                    f"{' and '.join(keys)} changed in {folder / SETTINGS_FILE} after the kit's "
                    "rows were read. Change it back, or provision again."
                )
        held = {name: Records.load(folder / ROWS_FOLDER / f"{name}.npz") for name in settings.rows}
        return cls(settings, **held)


def read_settings(folder: Path) -> CoordinatorSettings:
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(
            f"{folder} is not a coordinator's kit: it has no {SETTINGS_FILE}. "
            "`robfed provision` writes one, as coordinator/."
        )
    return files.load_versioned(CoordinatorSettings, folder / SETTINGS_FILE)
