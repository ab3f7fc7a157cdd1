"""Bounds each client's push on each feature of a linear model, against back doors."""

from dataclasses import replace
from typing import Any

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part
from robfed_common.training.problems.linear import LinearStructure
from robfed_server.defense.conflict_trim import LENIENT_FACTOR, is_lenient
from robfed_server.federation.replies import Replies

CLIP_FACTOR = 2.0


class FeatureClipping:
    """A defence that clips each client's push on each feature.

    The limit is twice the most that some honest client, or the reference, has ever pushed that
    feature.

    So the weights of a feature that no honest site uses never move.
    """

    def __init__(self, linear: LinearStructure) -> None:
        self._linear = linear
        self._peaks: dict[str, Vector] = {}

    def clip(self, replies: Replies, part: Part, max_byzantine: int) -> Replies:
        """Returns the replies with one part, clipped feature by feature."""
        ridge, vectors = replies.ridge.get(part, 0.0), replies.vectors(part)
        fits = np.stack(vectors)
        largest = np.sqrt(np.finfo(fits.dtype).max) / 1e6  # so that sums of squares stay finite
        np.clip(fits, -largest, largest, out=fits)
        fits -= ridge
        tables = self._linear.tables(fits)
        if tables.shape[2] > 1:  # adding one number to every class's score predicts the same
            tables -= tables.mean(axis=2, keepdims=True)
        pushes = np.sqrt(np.vecdot(tables, tables))

        peak = self._peaks.get(part.name, np.zeros_like(pushes[0]))
        if 2 * max_byzantine < len(vectors):
            peak = np.maximum(peak, honest_bound(pushes, max_byzantine))
        if replies.reference is not None:
            own = self._linear.tables(replies.own(part) - ridge)
            peak = np.maximum(peak, np.linalg.norm(own, axis=1))
        factor = LENIENT_FACTOR if is_lenient(replies, max_byzantine) else CLIP_FACTOR
        self._peaks[part.name], limit = peak, factor * peak
        tables *= np.divide(limit, pushes, out=np.ones_like(pushes), where=pushes > limit)[
            ..., None
        ]
        fits += ridge
        clipped = {name: {part: fit} for name, fit in zip(replies.names, fits, strict=True)}
        return replace(replies, by_client=clipped)

    def save(self) -> dict[str, Any]:
        return dict(self._peaks)

    def restore(self, saved: dict[str, Any]) -> None:
        self._peaks = dict(saved)
