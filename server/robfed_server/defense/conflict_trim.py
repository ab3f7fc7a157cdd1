"""The default for a linear model's gradients when there is no reference.

Filters that drop the least central replies drop honest sites when the sites are unequal. This one
asks who pulls against whom. In such a pair at least one may be lying, so both lose the same credit:
a liar spends its own vote to take an honest one.
"""

from typing import Any

import numpy as np

from robfed_common.aggregation import Aggregate
from robfed_common.aggregation.points import Points
from robfed_common.aggregation.rules import spectral_trim
from robfed_common.aggregation.weights import cap_weights, honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.protocol.operation import Part
from robfed_common.training.problems.linear import LinearStructure, conflict_cosine
from robfed_server.federation.replies import Replies

# Among so few clients, one odd site is too likely to be honest to be trimmed. A lone liar there is
# only clipped, to 4 times the next longest reply, and held to a real loss by the audit.
FEW_CLIENTS, LENIENT_FACTOR = 8, 4.0

MAX_SLACK = 1.25


def is_lenient(replies: Replies, max_byzantine: int) -> bool:
    """Returns whether the cohort is small enough that its one liar is clipped, not trimmed."""
    return max_byzantine == 1 and len(replies.by_client) <= FEW_CLIENTS and replies.is_audited


class ConflictTrim:
    """The conflict-trim defence for one part of the reply."""

    def __init__(self, linear: LinearStructure) -> None:
        self._linear = linear
        self._credits: dict[str, float] = {}
        self._typical_row: Vector | None = None
        self._shortest, self._longest = np.inf, 0.0  # of the (f + 1)-th longest reply, so far
        self._longest_pull = 0.0

    def combine(
        self, replies: Replies, part: Part, weights: Vector, max_byzantine: int, scales: Any
    ) -> Aggregate:
        """Returns the aggregate of the gradients.

        They are judged in the units of the preconditioner `scales`. The ridge term is known, so it
        is removed first and added back at the end.
        """
        ridge = replies.ridge.get(part, 0.0)
        fits = np.stack(replies.vectors(part)) - ridge
        points = Points.of(fits * scales, weights)
        if is_lenient(replies, max_byzantine):
            vector, shares, _ = self._lenient(points)
        else:
            votes = self._votes(replies.names, fits, max_byzantine, scales)
            weights = cap_weights(weights, max_byzantine) * votes
            vector, shares, _ = self._strict(points, weights, max_byzantine)
        return Aggregate(vector / scales + ridge, shares)

    def _lenient(self, points: Points) -> Aggregate:
        """Averages the replies after clipping each one's pull: its length times its weight."""
        pulls = np.sqrt(points.gram.diagonal()) * points.weights
        usual = float(honest_bound(pulls, 1))
        self._longest_pull = max(self._longest_pull, usual)
        radius = min(min(LENIENT_FACTOR, len(pulls) - 1) * usual, self._longest_pull)
        return points.combine(points.weights * _clip_factors(pulls, radius))

    def _strict(self, points: Points, weights: Vector, max_byzantine: int) -> Aggregate:
        """Clips the replies to a common radius, and returns their spectrally trimmed mean.

        The radius follows the shortest usual length so far. Damage lengthens honest gradients, so a
        radius that grew with them would allow more damage.
        """
        lengths = np.sqrt(points.gram.diagonal())
        usual = float(honest_bound(lengths, max_byzantine))
        self._shortest = min(self._shortest, usual or np.inf)
        self._longest = max(self._longest, usual)
        # Where under a third may lie, there is room to clip honest sites less.
        slack = np.clip(len(lengths) / max_byzantine - 2, 1, MAX_SLACK)
        factors = _clip_factors(lengths, min(slack * self._shortest, self._longest))
        return spectral_trim(points.mix(np.diag(factors), weights), max_byzantine, gated=True)

    def _votes(self, names: list[str], fits: Matrix, max_byzantine: int, scales: Any) -> Vector:
        if self._typical_row is None:  # fixed once, or liars could bend it to set sites at odds
            self._typical_row = self._linear.typical_row(fits)
        gram = Points.of(self._linear.without_class_mix(fits, self._typical_row) * scales).gram
        lengths = np.sqrt(gram.diagonal()) + 1e-30
        credits = np.array([self._credits.get(name, 1.0) for name in names])
        conflicts = (
            conflict_cosine(len(names), max_byzantine) - gram / np.outer(lengths, lengths)
        ).clip(0)
        losses = conflicts * np.outer(credits, credits)
        factors = _clip_factors(losses.sum(axis=1), credits / 2)  # nobody loses over half at once
        credits = (credits - (losses * np.minimum.outer(factors, factors)).sum(axis=1)).clip(1e-12)
        self._credits |= zip(names, credits.tolist(), strict=True)
        # Only the f clients with the least credit count for less, so no vote exceeds 1 / (n − f).
        return np.asarray(np.minimum(credits / np.sort(credits)[max_byzantine], 1))

    def save(self) -> dict[str, Any]:
        lengths = {"shortest": self._shortest, "longest": self._longest}
        lengths["longest_pull"] = self._longest_pull
        return {"credits": dict(self._credits), "typical_row": self._typical_row, **lengths}

    def restore(self, saved: dict[str, Any]) -> None:
        self._credits, self._typical_row = dict(saved["credits"]), saved["typical_row"]
        self._shortest, self._longest = saved["shortest"], saved["longest"]
        self._longest_pull = saved["longest_pull"]


def _clip_factors(lengths: Vector, limit: Vector | float) -> Vector:
    return np.asarray(np.divide(limit, lengths, out=np.ones_like(lengths), where=lengths > limit))
