"""Rows from one sheet of a spreadsheet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robfed_client.reading.formulas import uncalculated
from robfed_client.reading.table import UNCALCULATED, Row, as_text, check_size
from robfed_common.data.records_file import DAMAGE
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, listing, quote
from robfed_common.errors import InputError


def workbook_rows(path: Path, settings: TableSettings) -> Iterator[Row]:
    """Yields the numbered rows of the sheet that data.sheet names, or of the only table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            found = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            if settings.sheet is None:
                names = [s.name for s in found if s.visible == SheetVisibleEnum.Visible]
            else:
                names = [s.name for s in found if column_key(s.name) == column_key(settings.sheet)]
            loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheets = [sheet for sheet in loaded if sheet.height]
    except CalamineError as error:
        raise InputError(
            f"{path} is damaged, has a password or is not a workbook ({error}). Save it again."
        ) from error
    if not sheets:
        wanted = "" if settings.sheet is None else f" named {quote(settings.sheet)}"
        raise InputError(
            f"{path} has no sheet{wanted} with rows. Its sheets are "
            f"{listing(s.name for s in found)}; name one in data.sheet."
        )
    # A sheet of one column is a cover or notes, unless there is nothing else.
    sheet, *others = [sheet for sheet in sheets if sheet.width > 1] or sheets
    if others:
        raise InputError(
            f"{path} has tables on the sheets {listing(s.name for s in (sheet, *others))}. "
            "Name one in data.sheet."
        )
    check_size(str(path), sheet.height, sheet.width)
    rows: list[list[Any]] = sheet.to_python()
    top, left = sheet.start or (0, 0)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        try:
            for row, column in uncalculated(path, sheet.name):
                if 0 < row - top <= len(rows) and 0 < column - left <= sheet.width:
                    rows[row - top - 1][column - left - 1] = UNCALCULATED
        except DAMAGE as error:
            raise InputError(f"{path} is damaged ({error}). Save it again.") from error
    for number, cells in enumerate(rows, start=top + 1):
        yield number, [as_text(cell, settings.decimal) for cell in cells]
