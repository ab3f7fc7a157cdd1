"""Applies `data.derive` and `data.where` to a table's columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.amendments import recoded
from robfed_client.reading.columns import Columns, require
from robfed_client.reading.evaluation import Evaluator, Flags, Values
from robfed_client.reading.table import Blocks, Cells, Table, Text, as_cells
from robfed_common.data.expressions import names_in, parse
from robfed_common.data.records import Categorical, Column
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, quote, tidy
from robfed_common.errors import InputError

ColumnT = TypeVar("ColumnT", bound=Categorical | NDArray[Any])


@dataclass(frozen=True)
class KeptRows:
    """The rows that `data.where` keeps, or None for all of them."""

    flags: Flags | None = None

    @property
    def left_out(self) -> int:
        return 0 if self.flags is None else int(np.count_nonzero(~self.flags))

    @property
    def is_empty(self) -> bool:
        return self.flags is not None and not self.flags.any()

    def of(self, column: ColumnT) -> ColumnT:
        """Returns a column's kept rows, without the categories that only other rows hold."""
        if self.flags is None:
            return column
        kept = column[np.flatnonzero(self.flags)]
        return cast(ColumnT, kept.compacted() if isinstance(kept, Categorical) else kept)

    def cells(self, cells: Cells) -> Cells:
        if self.flags is None:
            return cells
        if isinstance(cells, Text):
            return Text(Blocks(partial(_kept_blocks, cells, self.flags)))
        return cells[self.flags]


def _kept_blocks(text: Text, flags: Flags) -> Iterator[str]:
    start = 0
    for block in text.blocks:
        cells = block.split("\n")
        if kept := list(compress(cells, flags[start : start + len(cells)].tolist())):
            yield "\n".join(kept)
        start += len(cells)


@dataclass(frozen=True)
class Deriver:
    """Works out a table's derived columns and its kept rows.

    `read` reads one of the file's columns. `doubt` is given a message for each likely mistake, and
    may raise it.
    """

    table: Table
    settings: TableSettings
    read: Callable[[str, Cells], Column]
    doubt: Callable[[str], None]

    def __call__(self, columns: Columns, left_out: Columns, wanted: Sequence[str]) -> KeptRows:
        """Adds the `wanted` derived columns to `columns`, and returns the rows to keep."""
        settings, formulas = self.settings, self.settings.formulas
        needed = [*wanted, *(names_in(settings.where) if settings.where else ())]
        values = self._sources(settings.inputs(needed), columns, left_out)
        names = {column_key(name): tidy(name) for name in settings.derive}
        for key in settings.derivations(needed):
            values[key] = self._evaluator(values, f"data.derive.{names[key]}")(parse(formulas[key]))
        is_kept = np.ones(len(self.table.numbers), bool)
        if settings.where:
            truths = self._evaluator(values, "data.where").numbers(parse(settings.where))
            self._check_defined("data.where", truths.undefined)
            is_kept = ~truths.is_missing & (truths.numbers != 0)
        for key in map(column_key, wanted):
            self._check_defined(f"data.derive.{names[key]}", values[key].undefined & is_kept)
            columns[key] = names[key], _as_cells(values[key])
        return KeptRows(is_kept if settings.where else None)

    def _sources(self, names: list[str], columns: Columns, left_out: Columns) -> dict[str, Values]:
        every = [name for name, _ in (*columns.values(), *left_out.values())]
        require(self.table, every, names, "data.where or data.derive")
        values = {}
        for key in map(column_key, names):
            name, cells = columns.get(key) or left_out[key]
            if key not in columns:
                cells = recoded(name, name, cells, self.settings, is_training=False)
            values[key] = Values.of(self.read(name, cells))
        return values

    def _evaluator(self, values: dict[str, Values], key: str) -> Evaluator:
        return Evaluator(values, len(self.table.numbers), partial(self._doubt, key))

    def _check_defined(self, key: str, undefined: Flags) -> None:
        if undefined.any():
            problem = (
                "its arithmetic has no result, as with log(0) or x / 0. Leave such rows out with "
                "data.where, or say what they get: `log(x) if x > 0 else None`"
            )
            self._doubt(key, problem, int(undefined.argmax()))

    def _doubt(self, key: str, problem: str, index: int) -> None:
        self.doubt(f"{self.table.origin}, row {self.table.numbers[index]}, {key}: {problem}.")


def for_training(deriver: Deriver, columns: Columns, left_out: Columns) -> KeptRows:
    """Adds the derived columns that a run reads to `columns`, and returns the rows to keep."""
    settings = deriver.settings
    for name in settings.derive:
        if column_key(name) in columns or column_key(name) in left_out:
            raise InputError(
                f"{deriver.table.origin} has a column {quote(name)} of its own. Give the one in "
                "data.derive another name."
            )
    return deriver(columns, left_out, list(filter(settings.reads, settings.derive)))


def refuse_expressions(origin: object, settings: TableSettings) -> None:
    """Refuses `where` and `derive` for rows that are no table, which would pass over them."""
    if settings.where or settings.derive:
        raise InputError(f"data.where and data.derive need a table's cells, and {origin} has none.")


def _as_cells(values: Values) -> Cells:
    if not values.has_word.any():
        return values.numbers
    words = np.array([*values.words.values, ""], dtype=object)[values.words.codes]
    return as_cells(np.where(values.has_word, words, values.numbers).tolist())
