"""How each column of a site's file is read, for the site's own operator. None of it leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robfed_client.privacy.own_reading import FILE_KEYS, own_reading
from robfed_client.privacy.policy import Policy
from robfed_client.reading import read_table
from robfed_client.reading.amendments import for_column
from robfed_client.reading.by_row import read_by_row
from robfed_client.settings import ClientSettings
from robfed_common.data.facts import ColumnFacts, Trait
from robfed_common.data.records import Categorical, Column, Records, is_present
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing
from robfed_common.errors import InputError


@dataclass(frozen=True)
class Mend:
    """A column's codes for a missing cell, and the factor and offset that give the agreed unit."""

    missing: tuple[str, ...] = ()
    factor: float | None = None
    offset: float | None = None


@dataclass(frozen=True)
class ColumnReading:
    """One column, after its mend. `own_name` is the file's name for it, by which a policy goes."""

    name: str
    own_name: str
    kind: str
    missing: int
    values: str
    mend: Mend


@dataclass(frozen=True)
class FileReading:
    """A file's columns. `unread` says why those that the kit leaves out are not among them."""

    rows: int
    columns: list[ColumnReading]
    unread: str | None


def reading_settings(kit: ClientSettings, policy: Policy) -> TableSettings:
    """Returns the `[data]` with which the site would read its file, once it accepts the kit's."""
    return own_reading(Policy(data=policy.data), kit.data)


def unaccepted_reading(kit: ClientSettings, policy: Policy) -> dict[str, Any]:
    """Returns what the kit says of how the file is written, and the policy does not."""
    keys = FILE_KEYS - policy.data.model_fields_set
    return kit.data.model_dump(mode="json", include=keys, exclude_defaults=True)


def read_columns(kit: ClientSettings, policy: Policy, file: Path) -> FileReading:
    """Reads every column of the file, since a later plan may use one that the kit's does not."""
    tables, unread = reading_settings(kit, policy), None
    read = read_by_row if kit.is_private else read_table
    try:
        records = read(file, tables.model_copy(update={"use": None, "ignore": (), "where": None}))
    except InputError as error:
        records, unread = read(file, tables), str(error)
    named = dict(records.features) if isinstance(records.features, dict) else {}
    if records.label_column and records.labels is not None:
        named[records.label_column] = records.labels
    columns = [
        _reading(name, column, records, tables)
        for name, column in named.items()
        if for_column(tables.derive, name) is None
    ]
    return FileReading(len(records), columns, unread)


def ticks(known: list[str], allowed: Sequence[str] | None) -> dict[str, bool]:
    """Returns whether a policy's list allows each name, and keeps those that only the list has."""
    keys, seen = (
        set(map(column_key, known if allowed is None else allowed)),
        set(map(column_key, known)),
    )
    names = [*known, *(name for name in allowed or () if column_key(name) not in seen)]
    return {name: column_key(name) in keys for name in names}


def mended(tables: TableSettings, mends: Mapping[str, Mend]) -> dict[str, Any]:
    """Returns the changes to a policy that give these columns these mends, and leave the others.

    A key of the policy replaces the kit's whole key, so it repeats the kit's other columns.
    """
    named, changes = set(map(column_key, mends)), {}
    wanted: dict[str, dict[str, Any]] = {
        "missing_in": {name: list(mend.missing) or None for name, mend in mends.items()},
        "factors": {name: mend.factor for name, mend in mends.items()},
        "offsets": {name: mend.offset for name, mend in mends.items()},
    }
    for key, present in tables.model_dump(mode="json", include=set(wanted)).items():
        table = {name: value for name, value in present.items() if column_key(name) not in named}
        table |= {name: value for name, value in wanted[key].items() if value is not None}
        if table != present:
            changes[f"data.{key}"] = table
    return changes


def _reading(name: str, column: Column, records: Records, tables: TableSettings) -> ColumnReading:
    present = is_present(column)
    if isinstance(column, Categorical):
        kind, values = "categories", listing(column.seen(), 5)
    elif Trait.DATES & records.inspection.columns.get(name, ColumnFacts()).traits:
        kind, values = "dates", ""
    elif present.any():
        low, middle, high = np.quantile(column[present], [0, 0.5, 1])
        kind, values = "numbers", f"{low:.5g} to {high:.5g}, median {middle:.5g}"
    else:
        kind, values = "empty", ""
    own_name = for_column({new: old for old, new in tables.rename.items()}, name) or name
    codes = for_column(tables.missing_in, name) or ()
    mend = Mend(codes, for_column(tables.factors, name), for_column(tables.offsets, name))
    return ColumnReading(name, own_name, kind, int((~present).sum()), values, mend)
