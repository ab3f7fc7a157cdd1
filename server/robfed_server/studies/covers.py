"""The cells of a table that are hidden so that no small count follows by subtraction."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from robfed_common.arrays import Indices

# A count of this or more covers a small one only if no smaller can, and is then given from below.
LARGE = 100

_UNBOUNDED, _MAX_PASSES = 2**50, 20


def with_covers(
    block: Indices,
    small: Collection[int],
    modest: Collection[int],
    partitions: Sequence[range],
    large: Collection[int] = (),
) -> set[int]:
    """Returns a block's small cells, and those that cover them: `modest` ones, or else `large`.

    Each column has a known total, and so has each row within each of the `partitions`. So a line
    with a hidden cell needs another, and one of them must not be small: two small counts that add
    up to 2 are both 1.
    """
    hidden = {cell for cell in block.ravel().tolist() if cell in small}
    rows = (row for part in partitions if part for row in block[:, [0, *part]])
    lines = [line[::-1].tolist() for line in (*rows, *block.T)]
    while True:
        for line in lines:
            own = hidden.intersection(line)
            covers = [cell for cell in line if cell in modest and cell not in own]
            covers = covers or [cell for cell in line if cell in large and cell not in own]
            if own and covers and (len(own) == 1 or own.issubset(small)):
                # One in a line that is already in part hidden costs least.
                hidden.add(max(covers, key=lambda cell: _touching(cell, lines, hidden)))
                break
        else:
            return hidden


def _touching(cell: int, lines: Sequence[Sequence[int]], hidden: set[int]) -> int:
    return sum(cell in line and not hidden.isdisjoint(line) for line in lines)


def lower_bounds(
    blocks: Sequence[Indices],
    partitions: Sequence[range],
    shown: Mapping[int, int],
    ceilings: Mapping[int, int],
) -> Mapping[int, int]:
    """Returns the least that each cell can hold, given the counts shown and the small ones' limit.

    No hidden count enters, so the bounds give none away. A column's total, which is the same in
    every block, has a negative number here.
    """
    low, high = defaultdict(int, shown), defaultdict(lambda: _UNBOUNDED, {**ceilings, **shown})
    sums = [(-1 - at, cells) for block in blocks for at, cells in enumerate(block.T.tolist())]
    rows = [row for block in blocks for row in block.tolist()]
    sums += [(row[0], [row[at] for at in part]) for row in rows for part in partitions if part]
    for _ in range(_MAX_PASSES):  # a liar's counts need not add up, and never settle
        before = dict(low), dict(high)
        for total, cells in sums:
            least, most = sum(low[cell] for cell in cells), sum(high[cell] for cell in cells)
            low[total], high[total] = max(low[total], least), min(high[total], most)
            for cell in cells:
                floor, ceiling = low[total] - most + high[cell], high[total] - least + low[cell]
                low[cell], high[cell] = max(low[cell], floor), min(high[cell], ceiling)
        if before == (low, high):
            break
    return low
