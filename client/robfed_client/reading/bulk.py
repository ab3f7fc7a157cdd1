"""Reads a large, regular text file with DuckDB, into the table that `gather` would give.

A column of bare numbers arrives parsed, as `Numerals`. Its text stays within reach, and is split
only as far as anything reads it. So a wrong guess about a column costs time and changes no result.
"""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_client.reading.amendments import for_column, renamed
from robfed_client.reading.database import connect, literal
from robfed_client.reading.delimited import Delimited
from robfed_client.reading.grid import Block, Grid, gather, is_total
from robfed_client.reading.inspection import names_people
from robfed_client.reading.marks import MarkCounts
from robfed_client.reading.numbers import GAPS, NUMBER_GAPS, OTHER_MARK, parse_plain
from robfed_client.reading.regular import regular_rows
from robfed_client.reading.table import Blocks, Numerals, Table, Text, Words, check_size
from robfed_common.data.schema import Schema
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import as_number, column_key

# A smaller file is read before DuckDB has loaded, and a wider one before it has made its plan.
LEAST_BYTES, MOST_COLUMNS = 2**21, 2000

# How a column is fetched: not at all, as text, as numbers with no decimal mark, or with this one.
_Form: TypeAlias = Literal["unread", "text", "whole", ".", ","]

_SOURCE = """read_csv(
    $path, columns = $types, skip = $above, delim = $delimiter, quote = '"', escape = '"',
    header = false, auto_detect = false, compression = 'none', hive_partitioning = false,
    buffer_size = 8000000)"""
# In the SQL, a gap becomes NaN, and a cell that needs a closer look becomes infinity.
_GAP, _ODD = "'nan'::DOUBLE", "'inf'::DOUBLE"


def gather_text(
    file: Delimited, grid: Grid, settings: TableSettings, schema: Schema | None
) -> Table:
    """Collects a text file's rows into columns, in bulk if it is large and regular."""
    replay = _Replay(grid.blocks)
    if table := _Bulk(file, grid, replay, settings, schema).table():
        return table
    for lines in file.line_counts():
        check_size(grid.origin, lines - grid.above, len(grid.names))
    return gather(replace(grid, blocks=iter(replay)))


class _Replay:
    """Blocks that are split when they are first needed, and can be read any number of times."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._rest, self._seen = blocks, list[Block]()

    def __iter__(self) -> Iterator[Block]:
        for at in count():
            self._seen += islice(self._rest, int(at == len(self._seen)))
            if at == len(self._seen):
                return
            yield self._seen[at]

    def column(self, place: int) -> Iterator[str]:
        return (block.columns[place] for block in self)


@dataclass(frozen=True)
class _Bulk:
    file: Delimited
    grid: Grid
    replay: _Replay
    settings: TableSettings
    schema: Schema | None

    def table(self) -> Table | None:
        """Returns the table, or None if the file needs to be read row by row."""
        grid = self.grid
        if not (rows := self._regular_rows()):
            return None
        check_size(grid.origin, rows, len(grid.names))
        if (sample := next(iter(self.replay), None)) is None:
            return None
        forms = list(map(self._form, count(), sample.columns))
        if (fetched := self._fetch(forms)) is None or len(fetched[0]) != rows:
            return None
        texts = list(map(self._text, count(), forms, fetched))
        if self._may_hold_other_rows(texts[0]) or _may_have_blank_row(texts, rows):
            return None
        return grid.table(texts, grid.above + np.arange(1, rows + 1, dtype=np.int64))

    def _regular_rows(self) -> int | None:
        file, width = self.file, len(self.grid.names)
        is_large = file.path.stat().st_size >= LEAST_BYTES and 2 <= width <= MOST_COLUMNS
        is_utf8 = codecs.lookup(file.encoding).name in ("utf-8", "utf-8-sig")
        if not (is_large and is_utf8 and file.delimiter in ",;\t|"):
            return None
        return regular_rows(file, self.grid.above, width)

    @property
    def _gaps(self) -> list[str]:
        """The markers of a missing number that hold nothing for which text is searched."""
        words = filter(str.isalpha, self.settings.missing)
        return sorted(gap for gap in (*GAPS, *NUMBER_GAPS, *words) if "." not in gap)

    def _form(self, place: int, sample: str) -> _Form:
        """Guesses how a column is best fetched, from its name and its first cells."""
        settings, name = self.settings, renamed(self.grid.names[place], self.settings)
        is_default_label = place + 1 == len(self.grid.names) and not settings.label
        if is_default_label or self._is_read_as_text(name):
            return "text"
        if place == 0 and self._has_numeric_heading:
            return "text"
        is_used = settings.reads(name) or column_key(name) in map(column_key, settings.sources)
        if place and not is_used:  # the first column shows which rows are no data
            return "unread"
        marks = [mark for mark in OTHER_MARK if mark in sample]
        mark = marks[0] if marks else "."
        values = parse_plain(sample, mark, dict.fromkeys((*self._gaps, *settings.missing), "nan"))
        if values is None or np.isnan(values).all():
            return "text"
        if not marks:
            return "whole"
        # Until many cells have proved the mark, each further one is looked at.
        is_proven = 50 * MarkCounts.of(Text([sample])).proofs[mark] >= len(values)
        return "text" if not is_proven else "." if mark == "." else ","

    @property
    def _has_numeric_heading(self) -> bool:
        """Whether the header's first cell could pass for a number or a gap."""
        header, gaps = self.grid.header, dict.fromkeys(self._gaps, "nan")
        return header is not None and any(
            parse_plain(header[0], mark, gaps) is not None for mark in OTHER_MARK
        )

    def _may_hold_other_rows(self, first: Text) -> bool:
        """Returns whether the first column may show a total, or the header once more."""
        if not isinstance(first, Words):
            return not isinstance(first, Numerals)
        header, values = self.grid.header, first.coded.values
        return is_total(values[first.coded.codes[-1]]) or bool(header and header[0] in values)

    def _is_read_as_text(self, name: str) -> bool:
        settings, agreed = self.settings, self.schema.columns if self.schema else ()
        named = [settings.group, settings.label if settings.label_type == "class" else None]
        named += (*settings.categorical_keys, *settings.recode)
        named += (column.name for column in agreed if column.kind == "category")
        markers = for_column(settings.missing_in, name) or ()
        is_named = column_key(name) in map(column_key, filter(None, named))
        return is_named or names_people(name) or None in map(as_number, markers)

    def _fetch(self, forms: Sequence[_Form]) -> list[NDArray[Any]] | None:
        """Returns the columns in these forms, or None if DuckDB cannot split the file.

        DuckDB is quickest when it is told that a column holds numbers, but then fails on any word.
        """
        import duckdb

        file, pointed = self.file, {place for place, form in enumerate(forms) if form == "."}
        given = {"path": literal(file.path), "above": self.grid.above, "delimiter": file.delimiter}
        for typed in [pointed, set()] if pointed else [pointed]:
            places = range(len(self.grid.names))
            types = {f"c{place}": "DOUBLE" if place in typed else "VARCHAR" for place in places}
            selections = (
                f"{_selection(f'c{place}', form, is_typed=place in typed)} AS s{place}"
                for place, form in enumerate(forms)
            )
            query = f"SELECT {', '.join(selections)} FROM {_SOURCE}"
            gaps = {"gaps": self._gaps} if "$gaps" in query else {}
            with suppress(duckdb.Error), connect() as database:
                result = database.execute(query, given | gaps | {"types": types})
                return list(result.fetchnumpy().values())
        return None

    def _text(self, place: int, form: _Form, cells: NDArray[Any]) -> Text:
        blocks = Blocks(partial(self.replay.column, place))
        if form == "text":
            return Words.of_cells(cells.tolist(), self.grid.block_rows)
        if form == "unread" or np.isinf(cells).any():
            return Text(blocks)
        return Numerals(blocks, cells, None if form == "whole" else form)


def _selection(cell: str, form: _Form, *, is_typed: bool) -> str:
    """Returns the SQL that fetches a column. No text from the file or the settings enters it."""
    if form == "unread":
        return "false"
    if form == "text":
        return f"coalesce({cell}, '')"
    if is_typed:
        return f"CASE WHEN isnan({cell}) THEN {_ODD} ELSE coalesce({cell}, {_GAP}) END"
    digits = f"replace({cell}, ',', '.')" if form == "," else cell
    no_number = (
        f"CASE WHEN {cell} IS NULL OR list_contains($gaps, {cell}) THEN {_GAP} ELSE {_ODD} END"
    )
    number = f"coalesce(nullif(TRY_CAST({digits} AS DOUBLE), {_GAP}), {no_number})"
    if form == ".":
        return number
    # Most columns of whole numbers are flags, and a comparison costs far less than a cast.
    flags = f"WHEN {cell} = '0' THEN 0::DOUBLE WHEN {cell} = '1' THEN 1::DOUBLE"
    return f"CASE {flags} WHEN contains({cell}, '.') THEN {_ODD} ELSE {number} END"


def _may_have_blank_row(texts: list[Text], length: int) -> bool:
    rows = np.arange(length)
    for text in texts:
        if isinstance(text, Numerals):
            rows = rows[np.isnan(text.values[rows])]
        elif isinstance(text, Words) and len(rows):
            is_blank = np.array([not value.strip() for value in text.coded.values])
            rows = rows[is_blank[text.coded.codes[rows]]]
    return bool(len(rows))
