"""The names and kinds of a file's columns, for whoever has yet to write a plan."""

from collections.abc import Callable
from pathlib import Path

from robfed_client.reading import open_content
from robfed_client.reading.amendments import column_settings, recoded, renamed
from robfed_client.reading.by_row import open_by_row
from robfed_client.reading.features import FeatureReader
from robfed_client.reading.marks import Marks
from robfed_client.reading.table import Cells, Table
from robfed_common.data.facts import ColumnFacts, Trait
from robfed_common.data.records import Categorical, Column, Records, is_present
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, tidy
from robfed_common.errors import InputError
from robfed_common.protocol.column_kinds import Kind


def column_kinds(
    source: Path | Records,
    settings: TableSettings,
    is_wanted: Callable[[str], bool],
    *,
    by_row: bool = False,
) -> dict[str, Kind]:
    """Returns the kind of each wanted column, under the name that a plan gives it.

    With `by_row`, as differential privacy needs, the kinds follow from the settings alone.
    """
    if isinstance(source, Records):
        return _kinds(source, settings, is_wanted, by_row=by_row)
    if by_row:
        return _kinds(open_by_row(source, settings, []), settings, is_wanted, by_row=True)
    # Whatever the kit's plan leaves out, another may use.
    with open_content(source, settings.model_copy(update={"use": None, "ignore": ()})) as content:
        return _kinds(content, settings, is_wanted, by_row=False)


def _kinds(
    content: object, settings: TableSettings, is_wanted: Callable[[str], bool], *, by_row: bool
) -> dict[str, Kind]:
    if isinstance(content, Table):
        table = {tidy(renamed(name, settings)): cells for name, cells in content.columns}
        names = list(filter(is_wanted, table))
        if not by_row:
            reader = FeatureReader(
                content, settings, Marks.among(table, settings.categorical_keys, content.delimiter)
            )
            return {name: _read_kind(reader, name, table[name]) for name in names}
    elif isinstance(content, Records) and isinstance(content.features, dict):
        columns, facts = dict(content.features), content.inspection.columns
        if (label := content.label_column or settings.label) and content.labels is not None:
            columns[label] = content.labels
        names = list(filter(is_wanted, columns))
        if not by_row:
            return {n: _kind(columns[n], facts.get(n, ColumnFacts()).traits) for n in names}
    else:
        return {}  # a matrix has no columns to name
    return {name: _declared_kind(name, settings) for name in names}


def _read_kind(reader: FeatureReader, name: str, cells: Cells) -> Kind:
    settings = column_settings(name, reader.settings)
    try:
        cells = recoded(name, name, cells, settings, is_training=False)
        return _kind(*FeatureReader(reader.table, settings, reader.marks).discover(name, cells))
    except InputError:  # a plan that uses the column gets the cause into the site's log
        return "unknown"


def _kind(column: Column, traits: int) -> Kind:
    if isinstance(column, Categorical):
        return "categories"
    if not is_present(column).any():
        return "unknown"
    return "dates" if traits & Trait.DATES else "numbers"


def _declared_kind(name: str, settings: TableSettings) -> Kind:
    key = column_key(name)
    if key in settings.categorical_keys:
        return "categories"
    if key == column_key(settings.label or ""):
        return "numbers" if settings.label_type == "number" else "categories"
    numeric = (*settings.scales, *settings.fills, *settings.factors, *settings.offsets)
    return "numbers" if key in map(column_key, numeric) else "unknown"
