"""Signs that a client is odd. An honest site can be odd too, so these are only ever reported."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.randomness import generator
from robfed_server.ledger import Standing

SAMPLED_COORDINATES = 512
FAR = 3.0  # times the median distance
MEMORY = 0.8  # of a sign, from one round to the next


def watch(
    standings: Sequence[Standing], vectors: Sequence[Vector], distrusted: Sequence[bool]
) -> None:
    """Notes one round's signs. `distrusted` is the reference rows' verdict on each client."""
    size = len(vectors[0])
    sampled = generator(0, "sample").integers(size, size=SAMPLED_COORDINATES)
    sample = np.array([v if size <= SAMPLED_COORDINATES else v[sampled] for v in vectors], float)
    distances = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
    copies = Counter(row.tobytes() for row in sample)
    signs = {
        "its replies lie far from the others'": distances > FAR * np.median(distances),
        "its replies equal another client's": [
            row.any() and copies[row.tobytes()] > 1 for row in sample
        ],
        "its replies disagree with the reference rows": distrusted,
    }
    for sign, shown in signs.items():
        for standing, is_shown in zip(standings, shown, strict=True):
            strength = MEMORY * standing.signs.get(sign, 0.0) + (1 - MEMORY) * bool(is_shown)
            standing.signs[sign] = strength
