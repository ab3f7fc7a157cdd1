"""The base of every settings class, and the value types that they share."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


class Settings(BaseModel):
    """Immutable, refuses unknown keys, and builds its validator only when first used."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


def added(default: Any) -> Any:
    """A key that the first release lacked. At its default it is left out of every dump.

    So tasks' fingerprints and sweeps' folder names stay as they were, and older releases can read
    whatever does not use the key. For the same reason, the default must never change.
    """
    return Field(default=default, exclude_if=lambda value: value == default)


def resolve(path: Path, info: ValidationInfo) -> Path:
    """A relative path counts from the folder of the file that names it. A peer's text has none."""
    folder: Path | None = (info.context or {}).get("folder", Path.cwd())
    if folder is None:
        raise ValueError("it may name no file and no code")
    try:
        return (folder / path.expanduser()).resolve()
    except (OSError, RuntimeError) as error:  # an unknown ~user, or a loop of links
        raise ValueError(f"cannot find {path}: {str(error).rstrip('.')}") from error


def _name_to_table(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):  # Python would take it for 0 or 1
        raise ValueError("give a number, not true or false")
    return value


def _client_name(name: str) -> str:
    """It is also a folder, a certificate subject and a container."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}", name):
        raise ValueError(
            f"{name!r:.60} cannot name a site. Use 1 to 50 unaccented letters, digits, - and _, "
            "starting with a letter or a digit, as in hopital-nord"
        )
    return name


FilePath = Annotated[Path, AfterValidator(resolve)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_switch)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_not_a_switch)]
Share = Annotated[float, Field(ge=0, lt=1)]
ClientName = Annotated[str, AfterValidator(_client_name)]

# Lets `rule = "krum"` stand for `rule = { kind = "krum" }`.
NameOrTable = BeforeValidator(_name_to_table)
