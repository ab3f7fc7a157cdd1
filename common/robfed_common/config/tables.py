"""The `[data]` keys that say how tables are read and that fix parts of the schema."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robfed_common.config.base import Natural, Settings
from robfed_common.data.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_MAGNITUDE, MAX_NAME_LENGTH
from robfed_common.data.spelling import column_key, spell


def _as_spelled(value: Any) -> Any:
    return spell(value) if isinstance(value, str | int | float) else value


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; try utf-8 or cp1252") from None
    return name


def _known_date_format(pattern: str) -> str:
    moment = datetime(2001, 2, 3, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if datetime.strptime(moment.strftime(pattern), pattern).year == moment.year:
            return pattern
    raise ValueError(f"{pattern!r} is not a strptime format with a year; try %d/%m/%Y")


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Scale = Annotated[float, Field(ge=1 / MAX_MAGNITUDE, le=4 * MAX_MAGNITUDE)]

# What a cell holds. Lets `classes = [0, 1]` stand for `classes = ["0", "1"]`.
Value = Annotated[Name, BeforeValidator(_as_spelled)]


class TableSettings(Settings):
    """Every key is optional. Columns are named without regard to letter case."""

    # Which column is what.
    label: Name | None = None
    columns: tuple[Name, ...] | None = None
    ignore: tuple[Name, ...] = ()
    categorical: tuple[Name, ...] = ()
    labels: dict[Value, Value] = Field(default_factory=dict)

    # How the file is written. What is not given is worked out from the file.
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[Name, AfterValidator(_known_date_format)] | None = None
    missing: tuple[Value, ...] = ()
    header: bool | None = None
    skip_rows: Natural | None = None
    sheet: Name | None = None

    # Parts of the schema that are fixed here instead of agreed among the sites.
    classes: Annotated[tuple[Value, ...], Field(min_length=2, max_length=MAX_CLASSES)] | None = None
    categories: dict[Name, Annotated[tuple[Value, ...], Field(max_length=MAX_CATEGORIES)]] = Field(
        default_factory=dict
    )
    fills: dict[Name, Number] = Field(default_factory=dict)
    scales: dict[Name, tuple[Number, Scale]] = Field(default_factory=dict)  # (mean, deviation)

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        names = [column_key(name) for name in self.columns or ()]
        if len(set(names)) < len(names):
            raise ValueError("`columns` names a column twice")
        if self.label is not None and column_key(self.label) in map(column_key, self.ignore):
            raise ValueError(f"{self.label!r} is the label, so it cannot be in `ignore`")
        for name in (*self.fills, *self.scales):
            if column_key(name) in self.categorical_keys:
                raise ValueError(f"{name!r} is categorical, so it takes no fill or scale")
        return self

    @property
    def categorical_keys(self) -> frozenset[str]:
        """The columns that hold categories even where they look like numbers."""
        return frozenset(map(column_key, (*self.categorical, *self.categories)))
