"""The base of every settings class, and the value types that they share."""

import re
from collections.abc import Iterator
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    ValidationInfo,
)

from robfed_common.settings.features import Feature


class Settings(BaseModel):
    """A table of settings. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def features(self) -> Iterator[Feature]:
        """Yields the features that these settings turn on."""
        yield from ()


def any_kind_of(base: type[Settings], but: type[Settings] | None = None) -> GetPydanticSchema:
    """Makes a field take any subclass of `base` that names a `kind`, `but` for one.

    The choices are fixed when the field is first validated.
    """

    def kinds(parent: type[Settings]) -> Iterator[type[Settings]]:
        for child in parent.__subclasses__():
            if "kind" in child.__annotations__ and child is not but:
                yield child
            yield from kinds(child)

    def schema(_: Any, handler: GetCoreSchemaHandler) -> Any:
        choices = reduce(or_, dict.fromkeys(kinds(base)))
        return handler.generate_schema(Annotated[choices, Field(discriminator="kind")])

    return GetPydanticSchema(schema)


def resolve(path: Path, info: ValidationInfo) -> Path:
    """Resolves a path from the folder of the file that names it. A peer's text may name none."""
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
    """Checks a name that must also suit a folder, a certificate's subject and a container."""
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
