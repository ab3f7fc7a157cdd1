"""Signs that a client is odd. They are only ever reported, and change no result."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import numpy as np

from robfed_common.aggregation.sorting import trimmed_column_means
from robfed_common.arrays import Indices, Vector
from robfed_common.protocol.operation import Part
from robfed_common.randomness import generator
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.federation.replies import Replies
from robfed_server.registry import COPIES, FAR, ClientRegistry

SAMPLED_COORDINATES = 512
FAR_FACTOR = 3.0  # times the median distance
MEMORY = 0.8  # the decay of each flag's moving average, per round


class AnomalyMonitor:
    """A monitor that keeps a moving average of each client's anomaly flags."""

    def __init__(self, registry: ClientRegistry) -> None:
        self._registry = registry

    def observe(self, replies: Replies, part: Part, combiner: RuleCombiner) -> None:
        """Updates each client's anomaly scores, once a round.

        Where liars may be the majority, a reply that is far from most others is no anomaly.
        """
        is_far, is_copy = _outliers(replies.vectors(part))
        may_vote = combiner.has_honest_majority(replies)
        for name, far, copy in zip(replies.names, is_far, is_copy, strict=True):
            flags = {FAR: may_vote and far, COPIES: copy, **combiner.anomalies(name)}
            record = self._registry.records[name]
            scores = {
                anomaly: MEMORY * record.anomalies.get(anomaly, 0.0) + (1 - MEMORY) * flag
                for anomaly, flag in flags.items()
            }
            if scores != record.anomalies:  # a record that is set must be saved anew
                record.anomalies = scores


def _outliers(vectors: Sequence[Vector]) -> tuple[list[bool], list[bool]]:
    """Returns which vectors lie far from the coordinate-wise median, and which equal another."""
    sampled = _sampled(len(vectors[0]))
    sample = np.array([vector[sampled] for vector in vectors], float)
    offsets = sample - trimmed_column_means(sample.copy(), (len(sample) - 1) // 2)
    distances = np.sqrt(np.vecdot(offsets, offsets)).tolist()
    limit = FAR_FACTOR * median(distances)
    # Two sparse replies can agree on the whole sample, so a copy must have the same length too.
    with np.errstate(over="ignore"):
        marks = [(row.tobytes(), each @ each) for row, each in zip(sample, vectors, strict=True)]
    copies = Counter(marks)
    is_copy = [
        copies[mark] > 1 and bool(row.any()) for mark, row in zip(marks, sample, strict=True)
    ]
    return [distance > limit for distance in distances], is_copy


@lru_cache
def _sampled(size: int) -> Indices:
    if size <= SAMPLED_COORDINATES:
        return np.arange(size)
    return generator(0, "sample").integers(size, size=SAMPLED_COORDINATES)
