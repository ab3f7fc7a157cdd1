"""What a study asks before there is a schema: the pooled rows' levels, and their scales.

A column is named as the sites name it, and the label by "".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Indices, Vector
from robfed_common.data.digest import digest
from robfed_common.data.limits import MAX_NAME_LENGTH
from robfed_common.data.persons import count_holders, count_persons, persons_of
from robfed_common.data.records import Categorical, Column, Records, is_present
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import column_key
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import operation
from robfed_common.protocol.pooled import MAX_NUMBERS, Query, Seat
from robfed_common.protocol.prime_field import divide
from robfed_common.studies.census import Census, chosen
from robfed_common.studies.moments import power_sums
from robfed_common.studies.quantiles import Comparison

LABEL = ""

# A name travels in pieces that leave a number's top 73 bits at 0. In a mixture they are not.
_PIECE = 56
_PIECES = -(-4 * MAX_NAME_LENGTH // _PIECE)
NAME_SIZE = 1 + _PIECES


@dataclass(frozen=True)
class Unnamed:
    """A column's levels beside the `known` ones.

    Each falls into one of some `slots`, by a hash that the sites share and the coordinator lacks.
    """

    column: str
    known: tuple[str, ...]
    slots: int

    def placed(self, shard: Shard, site: Seat) -> Iterator[tuple[int, str, int]]:
        """Yields each such level at this site, with its slot and a random number of its own."""
        cells, known = _column(shard, self.column), set(self.known)
        if not 1 <= self.slots <= MAX_NUMBERS:
            raise ProtocolError(f"a request for {self.slots:,} slots")
        for level in cells.seen() if isinstance(cells, Categorical) else ():
            if level not in known:
                slot, blind = site.blinds(repr((self.column, self.slots, level)), 2)
                yield slot % self.slots, level, blind


@operation
class CountLevels(Census):
    """Tests the number of persons in each slot of a column."""

    works_on = Shard

    unnamed: Unnamed

    def counts(self, shard: Shard, site: Seat) -> Indices:
        slots = {level: slot for slot, level, _ in self.unnamed.placed(shard, site)}
        if not isinstance(cells := _column(shard, self.unnamed.column), Categorical):
            return np.zeros(self.unnamed.slots, int)
        codes = cells.recoded([slots.get(level, -1) for level in cells.values])
        return count_persons(codes, self.unnamed.slots, persons_of(shard.train))


@operation
class NameLevels(Query):
    """Asks for the level in each of the `opened` slots. Two levels in one slot give noise."""

    reveals = "the names of levels, but not which site has them"
    works_on = Shard

    unnamed: Unnamed
    opened: tuple[int, ...]

    @property
    def size(self) -> int:
        return NAME_SIZE * len(self.opened)

    def numbers(self, shard: Shard, site: Seat) -> list[int]:
        sums = {slot: [0] * NAME_SIZE for slot in self.opened}
        for slot, level, blind in self.unnamed.placed(shard, site):
            if slot in sums:
                for at, piece in enumerate([1, *_pieces(level)]):
                    sums[slot][at] += blind * piece
        return [number for slot in self.opened for number in sums[slot]]

    def names(self, total: Sequence[int]) -> Iterator[str | None]:
        """Yields the level in each slot, or None where there are several."""
        for start in range(0, self.size, NAME_SIZE):
            blind, *rest = total[start : start + NAME_SIZE]
            try:
                pieces = (divide(each, blind).to_bytes(_PIECE) for each in rest)
                yield b"".join(pieces).rstrip(b"\0").decode() or None
            except (OverflowError, ValueError):
                yield None


@operation
class CountColumns(Census):
    """Tests two counts of persons for each column of `unnamed`, and then for each of `measured`.

    The first is of those with a value. The second is of those with a level that is not known, or
    with a number other than `usual`.
    """

    works_on = Shard

    unnamed: tuple[Unnamed, ...]
    measured: tuple[str, ...]
    usual: tuple[float, ...]

    def counts(self, shard: Shard, site: Seat) -> Indices:
        persons = persons_of(shard.train)
        return np.array([count_holders(each, persons) for each in self._rows(shard)], int)

    def _rows(self, shard: Shard) -> Iterator[NDArray[np.bool_]]:
        for each in self.unnamed:
            cells = _column(shard, each.column)
            others = np.zeros(len(cells), bool)
            if isinstance(cells, Categorical):
                others = cells.recoded([level not in each.known for level in cells.values]) > 0
            yield from (is_present(cells), others)
        for name, usual in zip(self.measured, self.usual, strict=False):
            has_value = ~np.isnan(values := _numbers(shard, name))
            yield from (has_value, has_value & (values != usual))


@operation
class CountMissing(Census):
    """Tests the number of persons who lack each of the `columns`."""

    works_on = Shard

    columns: tuple[str, ...]

    def counts(self, shard: Shard, site: Seat) -> Indices:
        persons, gaps = (
            persons_of(shard.train),
            (~is_present(_column(shard, n)) for n in self.columns),
        )
        return np.array([count_persons(each - 1, 1, persons)[0] for each in gaps], int)


@operation
class CompareKnots(Comparison):
    """Compares values with the quantiles that place knots. Each source is a place in `columns`."""

    works_on = Shard

    columns: tuple[str, ...]

    def ordered(self, shard: Shard, source: int) -> list[Vector]:
        values = _numbers(shard, *chosen(self.columns, [source]))
        return [np.sort(values[~np.isnan(values)])]


@operation
class SumColumns(Query):
    """Asks for each column's sums of 1, x and x², over the values within its bounds.

    Each row has a secret weight. Otherwise these sums, less the model's, would give the rows that
    the model drops.
    """

    reveals = "a rough mean and deviation of each column of numbers"
    works_on = Shard

    measured: tuple[str, ...]
    lows: tuple[float, ...]
    highs: tuple[float, ...]

    @property
    def size(self) -> int:
        return 3 * len(self.measured)

    def numbers(self, shard: Shard, site: Seat) -> list[int]:
        # All of the site's cells seed the weights, so the same file gives the same bits every time.
        sums, random = [], np.random.default_rng(_secret_seed(shard))
        for name, low, high in zip(self.measured, self.lows, self.highs, strict=False):
            values = _numbers(shard, name)
            if not (is_within := (values >= low) & (values <= high)).all():
                values = values[is_within]
            sums += power_sums(values, 0.5 + random.random(len(values)))
        return sums


_SEEDS: WeakKeyDictionary[Records, int] = WeakKeyDictionary()


def _secret_seed(shard: Shard) -> int:
    if shard.train not in _SEEDS:
        _SEEDS[shard.train] = int(digest(shard), 16)
    return _SEEDS[shard.train]


def _column(shard: Shard, name: str) -> Column:
    table = shard.train.features if isinstance(shard.train.features, dict) else {}
    named = (cells for own, cells in table.items() if column_key(own) == column_key(name))
    if (cells := next(named, None) if name else shard.train.labels) is None:
        raise ProtocolError("a request about a column that this site does not have")
    return cells


def _numbers(shard: Shard, name: str) -> Vector:
    cells = _column(shard, name)
    return np.full(len(cells), np.nan) if isinstance(cells, Categorical) else cells


def _pieces(name: str) -> list[int]:
    data = name.encode().ljust(_PIECE * _PIECES, b"\0")
    return [int.from_bytes(data[at : at + _PIECE]) for at in range(0, _PIECE * _PIECES, _PIECE)]
