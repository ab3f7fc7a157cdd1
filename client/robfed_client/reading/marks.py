"""Decides whether a column's points and commas mark decimals or thousands.

`1.234` and `1,234` are numbers under either mark, and the two readings differ a thousandfold. So
such a cell is read only where many cells, or the delimiter, say how. A stray cell decides nothing.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from robfed_client.reading.numbers import OTHER_MARK
from robfed_client.reading.table import TYPED, Cells, Text
from robfed_common.data.spelling import column_key

_FEW = 3  # fewer cells than this may be slips
_PLENTY = 100  # this many are no slips, however long the column is


def _cell(pattern: str) -> re.Pattern[str]:
    """Compiles a search for cells of text that hold `pattern` between signs, units and padding."""
    dress = rf"[^\w\n.,{TYPED}]*"
    return re.compile(rf"^{dress}(?:{pattern}){dress}$", re.MULTILINE)


AMBIGUOUS = {mark: _cell(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in OTHER_MARK}
# Any other number with a point or a comma fits only one decimal mark.
_PROOF = {
    mark: _cell(
        rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\deE]))"
        rf"(\d{{1,3}}([{other}'’ \u00a0\u202f]\d{{2,3}})+|\d*)[{mark}]\d+([eE][+-]?\d+)?"
        rf"|\d{{1,3}}([{other}]\d{{2,3}})+[{other}]\d{{3}}"
    )
    for mark, other in OTHER_MARK.items()
}
PAIR = re.compile(r"([1-9]\d?),([1-9]\d?)")


def settles(proofs: int, doubtful: int) -> bool:
    """Returns whether so many plain cells are enough to say how the doubtful ones are read."""
    return proofs >= min(doubtful, _PLENTY) or (proofs >= _FEW and 20 * proofs >= doubtful)


def are_lists(cells: Iterable[str]) -> bool:
    """Returns whether cells such as `1,3` look like lists of ticked boxes, not decimals.

    Ticked boxes come in rising order, which decimals do not keep to. Cells that all end in `,5` are
    taken for halves.
    """
    matches = list(map(PAIR.fullmatch, cells))
    pairs = [(int(pair[1]), int(pair[2])) for pair in matches if pair]
    is_rising = len(pairs) == len(matches) and all(first < last <= 20 for first, last in pairs)
    return is_rising and any(last != 5 for _, last in pairs)


@dataclass
class MarkCounts:
    """How many of a column's cells are of each form.

    `proofs` fit only that decimal mark, and the `grouped` among them also have the other mark
    between thousands. `ambiguous` cells are counted by the mark that they hold.
    """

    cells: int = 0
    proofs: Counter[str] = field(default_factory=Counter)
    grouped: Counter[str] = field(default_factory=Counter)
    ambiguous: Counter[str] = field(default_factory=Counter)
    are_lists: bool = False

    @classmethod
    def of(cls, text: Text) -> Self:
        counts, with_commas = cls(), set[str]()
        held = list(filter(text.holds, OTHER_MARK))
        for block in text.blocks if held else ():
            counts.cells += block.count("\n") + 1
            for mark, other in OTHER_MARK.items():
                proofs = [found[0].strip() for found in _PROOF[mark].finditer(block)]
                counts.proofs[mark] += len(proofs)
                counts.grouped[mark] += sum(other in cell for cell in proofs)
                counts.ambiguous[mark] += len(AMBIGUOUS[mark].findall(block))
                if mark == "," and len(with_commas) < _PLENTY:
                    with_commas.update(proofs)
            if len(held) == 1 and counts.proofs[held[0]] >= _PLENTY:
                break  # the rest cannot change the column's mark
        counts.are_lists = are_lists(with_commas)
        return counts

    @property
    def proven(self) -> str | None:
        """Returns the mark that most cells prove, or None if no cell proves either."""
        return next((mark for mark, count in self.proofs.most_common() if count), None)

    def suggests(self, mark: str) -> bool:
        """Returns whether more than a stray cell or two have this decimal mark."""
        return self.proofs[mark] >= _FEW or 10 * self.proofs[mark] > self.cells

    def keeps_to(self, mark: str) -> bool:
        """Returns whether this decimal mark is the column's habit."""
        is_common = self.proofs[mark] >= _FEW and settles(self.proofs[mark], self.cells)
        return is_common and not (mark == "," and self.are_lists)


@dataclass(frozen=True)
class Marks:
    """What a table's columns, by their keys, and its delimiter show of decimal marks."""

    columns: Mapping[str, MarkCounts]
    delimiter: str | None

    @classmethod
    def among(
        cls, columns: Mapping[str, Cells], categorical: Collection[str], delimiter: str | None
    ) -> Self:
        """Counts the marks in the named columns, but for those whose keys are `categorical`."""
        keyed = ((column_key(name), cells) for name, cells in columns.items())
        texts = {k: cells for k, cells in keyed if k not in categorical and isinstance(cells, Text)}
        return cls({key: MarkCounts.of(text) for key, text in texts.items()}, delimiter)

    def is_proven(self, mark: str) -> bool:
        return any(counts.proofs[mark] for counts in self.columns.values())

    def of(self, key: str, text: Text, learned: str | None) -> str | None:
        """Returns a column's decimal mark, or None if nothing settles it.

        `learned` is the mark of the files that a model was trained on.
        """
        own = self.columns.get(key) or MarkCounts.of(text)
        held, proven = set(+own.ambiguous), own.proven
        if not held:
            return proven
        if proven:
            # `1,5` beside `1.234` is as likely a slip as a sign that points group thousands.
            support = (own.grouped if OTHER_MARK[proven] in held else own.proofs)[proven]
            if settles(support, own.ambiguous.total()):
                return proven
            if not support:
                return None
        usual = self._usual(key, held, learned)
        return usual if proven in (None, usual) else None

    def _usual(self, key: str, held: set[str], learned: str | None) -> str | None:
        """Returns the mark that the rest of the table gives to cells with the `held` marks."""
        others = [counts for name, counts in self.columns.items() if name != key]
        suggested = {mark for mark in OTHER_MARK if any(each.suggests(mark) for each in others)}
        if learned and OTHER_MARK[learned] not in suggested:
            return learned
        if held == {"."} and self.delimiter != ";" and "," not in suggested:
            return "."
        if len(suggested) != 1 or len(held) != 1:
            return None
        [mark] = suggested
        if not any(each.keeps_to(mark) for each in others):
            return None
        # A habit must not go against the delimiter, and needs its support to make thousands.
        if mark == ".":
            return mark if mark in held or self.delimiter != ";" else None
        return mark if self.delimiter == ";" or (mark in held and self.delimiter != ",") else None
