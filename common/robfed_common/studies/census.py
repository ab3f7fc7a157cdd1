"""Asks whether pooled counts lie in a range, and learns nothing else of them.

For each value v in the range, a party sends r · (count − v), with r a random number that only its
sites know. The total is 0 if the count is v, and is otherwise random. The sites shuffle a test's
numbers alike, so the place of a 0 does not show v.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from robfed_common.arrays import Indices
from robfed_common.errors import ProtocolError
from robfed_common.protocol.pooled import Query, Seat


@dataclass(frozen=True)
class RangeTest:
    """Whether any of these cells has a count from `low` to `high` − 1, `without` some sites.

    A site that answers alone says only whether any test of one `topic` holds, unless that is 0.
    """

    cells: tuple[int, ...]
    low: int
    high: int
    without: tuple[str, ...] = ()
    topic: int = 0

    @property
    def size(self) -> int:
        return len(self.cells) * max(self.high - self.low, 0)

    def holds(self, counts: Indices) -> bool:
        own = counts[list(self.cells)]
        return bool(((own >= self.low) & (own < self.high)).any())


@dataclass(frozen=True, eq=False)
class Census(Query):
    """A request to test some of the counts that a subclass defines."""

    reveals = "whether counts lie in a range, such as under the least count"

    tests: tuple[RangeTest, ...]

    def counts(self, held: Any, site: Seat) -> Indices:
        raise NotImplementedError

    @property
    def size(self) -> int:
        return sum(test.size for test in self.tests)

    def numbers(self, held: Any, site: Seat) -> list[int]:
        counts, numbers = self.counts(held, site).tolist(), []
        if site.is_alone and any(test.topic for test in self.tests):
            return self._topics(counts, held.min_count)
        blinds = iter(site.blinds(site.request, 2 * self.size))
        for test in self.tests:
            is_in = site.is_beside(test.without)
            own = [count * is_in for count in chosen(counts, test.cells)]
            gaps = (c - v * site.is_first for c in own for v in range(test.low, test.high))
            shuffled = sorted((next(blinds), next(blinds) * gap) for gap in gaps)
            numbers += [number for _, number in shuffled]
        return numbers

    def _topics(self, counts: list[int], min_count: int) -> list[int]:
        """Gives every test its topic's result. The site's own least count applies too."""
        holding = {
            test.topic
            for test in self.tests
            for count in chosen(counts, test.cells)
            if test.low <= count < (max(test.high, min_count) if test.low == 1 else test.high)
        }
        return [test.topic not in holding for test in self.tests for _ in range(test.size)]

    def verdicts(self, total: Sequence[int]) -> Iterator[bool]:
        """Yields the result of each test, from a party's total."""
        numbers = iter(total)
        return (0 in list(islice(numbers, test.size)) for test in self.tests)


def chosen(cells: Sequence[Any], places: Sequence[int]) -> list[Any]:
    if max(places, default=-1) >= len(cells):
        raise ProtocolError("a request for a cell that the table does not have")
    return [cells[place] for place in places]


def is_small(counts: Any, min_count: int) -> Any:
    return (counts > 0) & (counts < min_count)
