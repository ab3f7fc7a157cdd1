"""Asks on which side of a value a quantile of the pooled rows lies, and learns nothing else.

The quantile is at most t if d ≥ 0, where d is linear in the count of rows up to t and in the count
of all rows. A party sends r · d + e, with secret random numbers 0 ≤ e < r. The size of r is spread
over hundreds of bits, so the total shows only the sign of d.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from robfed_common.arrays import Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.pooled import Query, Seat
from robfed_common.protocol.prime_field import PRIME

# A quantile is named by its share of this.
WHOLE = 10_000
QUARTILES = 2500, 5000, 7500
# Harrell's quantiles for each number of knots.
KNOTS = {
    3: (1000, 5000, 9000),
    4: (500, 3500, 6500, 9500),
    5: (500, 2750, 5000, 7250, 9500),
    6: (500, 2300, 4100, 5900, 7700, 9500),
    7: (250, 1833, 3417, 5000, 6583, 8167, 9750),
}
# With any others, a coordinator could list a whole column.
_SHARES = {*QUARTILES}.union(*KNOTS.values())

_BLIND_BITS = 64, 440


@dataclass(frozen=True)
class Probes:
    """Values to compare with one quantile of the numbers that a request calls `source`.

    A quantile falls between two neighbouring rows. `is_upper` says which of them is meant.
    """

    source: int
    share: int
    is_upper: bool
    values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Comparison(Query):
    """A request to compare values with quantiles of the numbers that a subclass defines."""

    reveals = "quartiles, and the quantiles that place a spline's knots"

    probes: tuple[Probes, ...]

    def ordered(self, held: Any, source: int) -> list[Vector]:
        """Returns this site's numbers of one source, in parts that each rise."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return sum(len(each.values) for each in self.probes)

    def numbers(self, held: Any, site: Seat) -> list[int]:
        if not _SHARES.issuperset(each.share for each in self.probes):
            raise ProtocolError("a request for a quantile that no study needs")
        blinds, numbers = iter(site.blinds(site.request, 2 * self.size)), []
        sources = {each.source for each in self.probes}
        columns = {source: self.ordered(held, source) for source in sources}
        for each in self.probes:
            rows = sum(map(len, parts := columns[each.source]))
            if site.is_alone and rows < fewest_rows(each.share, site.min_count):
                numbers += [0] * len(each.values)
                continue
            margin = site.is_first * (each.share - (WHOLE if each.is_upper else 1))
            counts = [part.searchsorted(each.values, "right").tolist() for part in parts]
            for count in map(sum, zip(*counts, strict=True)):
                factor = spread_factor(next(blinds), *_BLIND_BITS)
                noise = site.is_first * (1 + next(blinds) % (factor - 1))
                numbers.append(factor * (WHOLE * count - each.share * rows + margin) + noise)
        return numbers

    def signs(self, total: Sequence[int]) -> Iterator[list[int]]:
        """Yields 1 for each value that the quantile does not pass, and −1 for one that it does.

        A site that is alone, and has too few rows, gives 0.
        """
        signs = (number and (1 if number < PRIME // 2 else -1) for number in total)
        return (list(islice(signs, len(each.values))) for each in self.probes)


def fewest_rows(share: int, min_count: int) -> int:
    """Returns how many rows leave `min_count` on each side of a quantile."""
    return -(-min_count * WHOLE // min(share, WHOLE - share))


def spread_factor(blind: int, fewest_bits: int, most_bits: int) -> int:
    """Turns a random number of the field into one whose length in bits is random too."""
    rest, extra = divmod(blind, most_bits - fewest_bits)
    top = 1 << fewest_bits + extra
    return top + rest % top
