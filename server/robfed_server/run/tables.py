"""The parts that results are made of: typed entries, and tables of flat rows."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict

from robfed_common.files.storage import write_text
from robfed_common.text import spreadsheet_safe


def _blank_unless_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


# A number that may be undefined. It is then null in JSON, and blank in CSV.
Figure: TypeAlias = Annotated[float | None, BeforeValidator(_blank_unless_finite)]


class Entry(BaseModel):
    """A part of `summary.json`, or a row of a table. Only the fields that were set are written."""

    model_config = ConfigDict(
        allow_inf_nan=False, defer_build=True, extra="forbid", validate_assignment=True
    )

    def written(self) -> dict[str, Any]:
        """Returns the entry as plain data, with its keys in the order of its fields."""
        return self.model_dump(exclude_unset=True)


def write_tables(folder: Path, tables: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Writes each table that has rows as a CSV file that is safe to open in a spreadsheet."""
    for name, table in tables.items():
        if not table:
            continue
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (table[0], *(each.values() for each in table))
        )
        write_text(folder / f"{name}.csv", text.getvalue())
