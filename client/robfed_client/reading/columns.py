"""A table's columns by name: those that a run reads, and those that it leaves out."""

from collections.abc import Collection
from difflib import get_close_matches

from robfed_client.reading.amendments import column_settings, recoded, renamed
from robfed_client.reading.categories import read_categories
from robfed_client.reading.numbers import GAPS
from robfed_client.reading.table import Cells, Table
from robfed_common.data.limits import MAX_NAME_LENGTH, MAX_ROWS
from robfed_common.data.records import Categorical
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing, quote, tidy
from robfed_common.errors import InputError, ToldError

# Each column's name and cells, under its key.
Columns = dict[str, tuple[str, Cells]]


def named_columns(
    table: Table, settings: TableSettings, schema: Schema | None
) -> tuple[Columns, Columns]:
    """Moves a table's columns, renamed, into those that are read and those that are left out."""
    if schema is None:
        require(table, [name for name, _ in table.columns], settings.rename, "`rename`")
    table.columns[:] = [(renamed(name, settings), cells) for name, cells in table.columns]
    columns = _by_key(table, settings, schema)
    left_out = {column_key(n): (n, c) for n, c in table.columns if column_key(n) not in columns}
    table.columns.clear()
    return columns, left_out


def label_key(table: Table, columns: Columns, settings: TableSettings) -> str:
    """Returns the key of the training rows' label, which by default is the file's last column."""
    own = [key for key in columns if key not in settings.formulas]
    if len(columns) < 2 or not (own or settings.label):
        raise InputError(f"{table.origin} needs a feature and a label. Check data.ignore.")
    return column_key(settings.label) if settings.label else own[-1]


def read_groups(left_out: Columns, settings: TableSettings) -> Categorical | None:
    """Reads the column of data.group, if the table has one."""
    if not settings.group or not (group := left_out.get(column_key(settings.group))):
        return None
    gaps = GAPS.union(column_settings(settings.group, settings).missing)
    return read_categories(group[1], gaps, MAX_ROWS)


def _by_key(table: Table, settings: TableSettings, schema: Schema | None) -> Columns:
    columns: Columns = {}
    for name, cells in table.columns:
        key = column_key(name)
        if not settings.reads(name):
            continue
        if key in columns:
            raise InputError(
                f"{table.origin} has two columns named {quote(name)}. Rename one, or set "
                "data.skip_rows if the header is further down."
            )
        if not 1 <= len(key) <= MAX_NAME_LENGTH:
            raise InputError(
                f"{table.place(name)}: a name must have 1 to {MAX_NAME_LENGTH} characters."
            )
        cells = recoded(table.place(name), name, cells, settings, is_training=schema is None)
        columns[key] = tidy(name), cells
    if schema is None:
        _check_named_columns(table, settings)
    return columns


def _check_named_columns(table: Table, settings: TableSettings) -> None:
    names = [name for name, _ in table.columns]
    for key in "recode", "missing_in", "factors", "offsets":
        require(table, names, getattr(settings, key), f"`{key}`")
    names += settings.derive
    label = [settings.label] if settings.label else []
    require(table, names, label, "data.label")
    require(table, names, settings.use or (), "task.covariates or data.use")
    require(table, names, settings.categorical, "data.categorical")
    require(table, names, [settings.group] if settings.group else [], "data.group")
    # A column to ignore need not be at every site, but a near miss is probably a typing error.
    keys = set(map(column_key, names))
    spare = keys.difference(map(column_key, (*settings.ignore, *label)))
    slips = [n for n in settings.ignore if get_close_matches(column_key(n), spare, cutoff=0.85)]
    require(table, names, slips, "data.ignore")


def require(table: Table, names: list[str], wanted: Collection[str], source: str) -> None:
    """Refuses a table that lacks a `wanted` column. `source` says who wants it."""
    found = {column_key(name): name for name in names}
    if absent := [name for name in wanted if column_key(name) not in found]:
        close = get_close_matches(column_key(absent[0]), found, n=1, cutoff=0.75)
        hint = (
            f"Is {quote(found[close[0]])} meant?" if close else "See data.columns and data.header."
        )
        raise ToldError(
            f"{table.origin} has no column {listing(absent)}, which {source} names. "
            f"It has {listing(names, 20)}. {hint}",
            f"its file lacks a column that {source} names",
        )
