"""A study's results are tables: lists of flat rows, which pandas takes as they are."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from robfed_common.files.storage import write_text
from robfed_common.text import spreadsheet_safe

Table: TypeAlias = list[dict[str, Any]]


def for_json(value: Any) -> Any:
    """Converts numbers to Python's own types, and each that is not finite to None."""
    if isinstance(value, dict):
        return {key: for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(for_json, value))
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """Writes each table to `folder` as a CSV file that is safe to open in a spreadsheet."""
    for name, table in tables.items():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (table[0], *(each.values() for each in table))
        )
        write_text(folder / f"{name}.csv", text.getvalue())
