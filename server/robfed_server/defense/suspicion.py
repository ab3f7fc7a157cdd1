"""Signs that a client is odd. An honest site can be odd too, so these are only ever reported."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Indices, Vector
from robfed_common.randomness import generator
from robfed_server.ledger import Standing

SAMPLED_COORDINATES = 512
FAR = 3.0  # times the median distance
MEMORY = 0.8  # of a sign, from one round to the next


def watch(
    standings: Sequence[Standing],
    vectors: Sequence[Vector],
    distrusted: Sequence[bool],
    *,
    vote: bool,
) -> None:
    """Notes one round's signs. `distrusted` is the reference rows' verdict on each client.

    Without `vote`, liars may be the majority, and lying far from most clients is no sign.
    """
    sampled = _sampled(len(vectors[0]))
    sample = np.array([vector[sampled] for vector in vectors], float)
    offsets = sample - trimmed_column_means(sample.copy(), (len(sample) - 1) // 2)
    distances = np.sqrt(np.vecdot(offsets, offsets)).tolist()
    limit, prints = FAR * median(distances), [row.tobytes() for row in sample]
    copies = Counter(prints)
    signs = {
        "its replies lie far from the others'": [vote and gap > limit for gap in distances],
        "its replies equal another client's": [
            copies[each] > 1 and row.any() for each, row in zip(prints, sample, strict=True)
        ],
        "its replies disagree with the reference rows": distrusted,
    }
    for sign, shown in signs.items():
        for standing, is_shown in zip(standings, shown, strict=True):
            strength = MEMORY * standing.signs.get(sign, 0.0) + (1 - MEMORY) * bool(is_shown)
            standing.signs[sign] = strength


@lru_cache
def _sampled(size: int) -> Indices:
    if size <= SAMPLED_COORDINATES:
        return np.arange(size)
    return generator(0, "sample").integers(size, size=SAMPLED_COORDINATES)
