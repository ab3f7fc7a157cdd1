"""Sites that the coordinator trusts. Their replies take the place of reference rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Operation
from robfed_server.federation.replies import Parts, Replies
from robfed_server.federation.selection import Selection
from robfed_server.transport.base import QuorumLostError


@dataclass(frozen=True)
class TrustedSites:
    """The trusted sites, as the defence's reference.

    `ask` sends a request to the named clients alone.
    """

    names: Sequence[str]
    selection: Selection
    weights: Callable[[Sequence[str]], Vector]
    ask: Callable[[Operation, Sequence[str]], Replies]

    def __str__(self) -> str:
        return "trusted sites"

    def __call__(self, replies: Replies) -> Replies:
        """Makes the mean of the trusted sites' replies the reference.

        Their replies are then removed from the clients'. If they counted twice, the model would
        overfit their rows. Where sites can be compared class by class, they stay among the others:
        unlike a sample of rows, a site has its own mix of classes, to which the model would lean.
        """
        is_compared = replies.by_class and 2 * replies.max_byzantine < len(replies.by_client)
        if not replies.parts or not replies.max_byzantine or is_compared:
            return replies
        others = replies.without(self.names)
        return replace(others if others.by_client else replies, reference=self._mean(replies))

    def weight(self) -> float:
        """Returns the trusted sites' total weight, scaled by the share of clients sampled.

        They are in every sample, and would otherwise count for more than their rows.
        """
        return float(self.weights(self.names).sum()) * self.selection.share

    def answer(self, request: Operation) -> list[Vector]:
        return list(self._mean(self.ask(request, self.names)).values())

    def _mean(self, replies: Replies) -> Parts:
        if not (present := sorted(replies.by_client.keys() & self.names)):
            raise QuorumLostError(
                f"No trusted site ({', '.join(self.names)}) gave a valid answer to exchange "
                f"{replies.exchange}, and the defence needs one."
            )
        weights, means = self.weights(present), {}
        for part in replies.parts:
            vectors = np.stack([replies.by_client[name][part] for name in present])
            means[part] = (weights / weights.sum()).astype(vectors.dtype) @ vectors
        return means
