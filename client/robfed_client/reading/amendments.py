"""A site's own renaming, recoding and units, which bring its columns into line with the others'."""

import logging
from collections.abc import Mapping
from typing import TypeVar

from robfed_client.reading.table import Cells, Text, as_cells, as_text, typed
from robfed_common.data.records import Categorical, Column
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import as_number, column_key, listing, spell
from robfed_common.errors import InputError

log = logging.getLogger("robfed")

T = TypeVar("T")


def renamed(name: str, settings: TableSettings) -> str:
    return for_column(settings.rename, name) or name


def column_settings(name: str, settings: TableSettings) -> TableSettings:
    """Returns the settings with this column's own markers of a missing cell added to `missing`.

    A derived column has no markers, since its 9 or its 0 is a result and not a code.
    """
    if column_key(name) in settings.formulas:
        return settings.model_copy(update={"missing": (), "date_format": None})
    own = for_column(settings.missing_in, name)
    return settings.model_copy(update={"missing": (*settings.missing, *own)}) if own else settings


def recoded(
    place: str, name: str, cells: Cells, settings: TableSettings, *, is_training: bool
) -> Cells:
    """Replaces the cells that `recode` names for this column."""
    if not (codes := for_column(settings.recode, name)):
        return cells
    texts = list(cells if isinstance(cells, Text) else map(as_text, cells))
    spelled = {text: spell(text) for text in set(texts)}
    if is_training and (unused := sorted(codes.keys() - spelled.values())):
        log.warning("%s has no %s, which `recode` names.", place, listing(unused))
    new = {old: code if as_number(code) is None else typed(code) for old, code in codes.items()}
    return as_cells(new.get(spelled[text], text) for text in texts)


def converted(place: str, name: str, column: Column, settings: TableSettings) -> Column:
    """Applies this column's factor and offset, if it has any."""
    factor, offset = for_column(settings.factors, name), for_column(settings.offsets, name)
    if factor is None and offset is None:
        return column
    if isinstance(column, Categorical):
        raise InputError(f"{place} holds categories, so it takes no factor or offset.")
    return column * (1.0 if factor is None else factor) + (offset or 0.0)


def for_column(setting: Mapping[str, T], name: str) -> T | None:
    return next((v for key, v in setting.items() if column_key(key) == column_key(name)), None)
