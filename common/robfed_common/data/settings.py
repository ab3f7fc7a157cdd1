"""The `[data]` keys that say how tables are read and that fix parts of the schema."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from robfed_common.data.expressions import chooses, names_in, parse
from robfed_common.data.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_MAGNITUDE, MAX_NAME_LENGTH
from robfed_common.data.spelling import column_key, quote, spell
from robfed_common.settings.base import Count, Natural, Settings


def _as_spelled(value: Any) -> Any:
    return spell(value) if isinstance(value, str | int | float) else value


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding; try utf-8 or cp1252") from None
    return name


def _one_character(delimiter: str) -> str:
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError('give one character that is no quote or line break, such as ";" or "\\t"')
    return delimiter


def _known_date_format(pattern: str) -> str:
    moment = datetime(2001, 2, 3, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if datetime.strptime(moment.strftime(pattern), pattern).year == moment.year:
            return pattern
    raise ValueError(f"{pattern!r} is not a strptime format with a year; try %d/%m/%Y")


def _well_formed(expression: str) -> str:
    parse(expression)
    return expression


MAX_DERIVED = 100

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Number = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Scale = Annotated[float, Field(ge=1 / MAX_MAGNITUDE, le=4 * MAX_MAGNITUDE)]

Formula = Annotated[str, AfterValidator(_well_formed)]

LabelType = Literal["class", "number"]

# What a cell holds. Lets `classes = [0, 1]` stand for `classes = ["0", "1"]`.
Value = Annotated[Name, BeforeValidator(_as_spelled)]


class Amendments(Settings):
    """The settings that one site may give for itself, by column. They apply in this order."""

    rename: dict[Name, Name] = Field(default_factory=dict)
    recode: dict[Name, dict[Value, Value]] = Field(default_factory=dict)
    missing_in: dict[Name, tuple[Value, ...]] = Field(default_factory=dict)
    factors: dict[Name, Number] = Field(default_factory=dict)
    offsets: dict[Name, Number] = Field(default_factory=dict)


class TableSettings(Amendments):
    """The settings that say how a table is read.

    Every key is optional. Columns are named without regard to letter case.
    """

    # Which column is what.
    label: Name | None = None
    label_type: LabelType = "class"
    columns: tuple[Name, ...] | None = None
    use: tuple[Name, ...] | None = None
    ignore: tuple[Name, ...] = ()
    categorical: tuple[Name, ...] = ()
    labels: dict[Value, Value] = Field(default_factory=dict)
    group: Name | None = None

    # Which rows are used, and which columns are worked out from the file's own.
    where: Formula | None = None
    derive: Annotated[dict[Name, Formula], Field(max_length=MAX_DERIVED)] = Field(
        default_factory=dict
    )

    # How the file is written. What is not given is worked out from the file.
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[Name, AfterValidator(_known_date_format)] | None = None
    missing: tuple[Value, ...] = ()
    header: bool | None = None
    header_rows: Count | None = None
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
        if self.group is not None and column_key(self.group) == column_key(self.label or ""):
            raise ValueError(f"{self.label!r} is the label, so it cannot be the `group`")
        if self.use is not None and self.label is None:
            raise ValueError("`use` needs a `label`")
        for name in (*self.fills, *self.scales):
            if column_key(name) in self.categorical_keys:
                raise ValueError(f"{name!r} is categorical, so it takes no fill or scale")
        return self

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        if len(self.formulas) < len(self.derive):
            raise ValueError("`derive` names a column twice")
        try:
            self.derivations(self.derive)
        except CycleError as error:
            raise ValueError(f"`derive` defines {quote(error.args[1][0])} by itself") from None
        for text in (*self.derive.values(), *filter(None, [self.where])):
            if not names_in(text):
                raise ValueError(f"the expression {quote(text)} names no column")
        if self.group and column_key(self.group) in {
            *self.formulas,
            *map(column_key, self.sources),
        }:
            raise ValueError(
                f"{self.group!r} is the `group`, which never leaves a site, so `where` and "
                "`derive` cannot name it"
            )
        return self

    def amended(self, site: Amendments) -> Self:
        """Returns a copy with a site's own settings, which win for the columns that they name."""
        merged = {}
        for key in Amendments.model_fields:
            own, general = getattr(site, key), getattr(self, key)
            named = set(map(column_key, own))
            merged[key] = {n: v for n, v in general.items() if column_key(n) not in named} | own
        return self.model_copy(update=merged)

    @property
    def left_out(self) -> tuple[str, ...]:
        """Returns the columns that are neither features nor the label."""
        is_extra = self.group and column_key(self.group) not in map(column_key, self.ignore)
        return (*self.ignore, self.group) if self.group and is_extra else self.ignore

    def reads(self, name: str) -> bool:
        """Returns whether a column is a feature or the label."""
        key, used = column_key(name), (*(self.use or ()), self.label or "")
        is_used = self.use is None or key in map(column_key, used)
        return is_used and key not in map(column_key, self.left_out)

    @property
    def formulas(self) -> dict[str, str]:
        """Returns each derived column's expression, under the column's key."""
        return {column_key(name): text for name, text in self.derive.items()}

    @property
    def sources(self) -> list[str]:
        """Returns the file's own columns that `where` and `derive` use."""
        return self.inputs([*self.derive, *(names_in(self.where) if self.where else ())])

    @property
    def selects_rows(self) -> bool:
        """Returns whether `where` leaves rows out, or a derived column may, by having no value."""
        return self.where is not None or any(map(chooses, self.derive.values()))

    def derivations(self, names: Iterable[str]) -> list[str]:
        """Returns the keys of the derived columns that `names` need, each after those it needs."""
        formulas, needs = self.formulas, dict[str, list[str]]()
        pending = [key for key in map(column_key, names) if key in formulas]
        for key in pending:
            if key not in needs:
                used = map(column_key, names_in(formulas[key]))
                needs[key] = [each for each in used if each in formulas]
                pending += needs[key]
        return list(TopologicalSorter(needs).static_order())

    def inputs(self, names: Sequence[str]) -> list[str]:
        """Returns the file's own columns among `names`, then those that the derived ones use."""
        formulas = self.formulas
        used = (name for key in self.derivations(names) for name in names_in(formulas[key]))
        own: dict[str, str] = {}
        for name in (*names, *used):
            own.setdefault(column_key(name), name)
        return [name for key, name in own.items() if key not in formulas]

    @property
    def categorical_keys(self) -> frozenset[str]:
        """The columns that hold categories even where they look like numbers."""
        return frozenset(map(column_key, (*self.categorical, *self.categories)))
