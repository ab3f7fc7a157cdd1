"""Sites that the coordinator trusts. Their replies serve as reference rows' do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robfed_common.arrays import Vector
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import QuorumLostError


class TrustedSites:
    def __init__(
        self, names: Sequence[str], registry: ClientRegistry, weights: ClientWeights
    ) -> None:
        self._names, self._registry, self._weights = sorted(set(names)), registry, weights

    def __str__(self) -> str:
        return "trusted sites"

    def __call__(self, replies: Replies) -> Replies:
        """A stage that adds the mean of their replies."""
        present = [name for name in self._names if name in replies.by_client]
        if not replies.parts or not self._registry.remaining_byzantine:
            return replies
        if not present:
            raise QuorumLostError(
                f"No trusted site ({', '.join(self._names)}) gave a valid answer to exchange "
                f"{replies.exchange}, and the defence needs one."
            )
        weights = self._weights.of(present, capped=False)
        own = {}
        for part in replies.parts:
            vectors = np.stack([replies.by_client[name][part] for name in present])
            own[part] = (weights / weights.sum()).astype(vectors.dtype) @ vectors
        return replace(replies, reference=own)

    def step(
        self, model: Vector, outer: Vector, gradient: Vector, scales: Vector | float
    ) -> Vector:
        """Their preconditioned gradient, since a Newton step would cost more exchanges."""
        return np.asarray(gradient)
