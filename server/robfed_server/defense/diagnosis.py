"""Estimates how much the sites differ, and warns where that is too much for a vote."""

from statistics import median
from typing import Any

from robfed_common.arrays import Vector, norm
from robfed_common.protocol.operation import Part
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry


class Heterogeneity:
    """An estimate of how much the sites differ.

    It is the median distance of the first gradients from their aggregate, divided by the
    aggregate's norm.

    Liars that stay within that distance look like honest sites. Once f / n times it reaches 1, they
    can cancel the honest mean.
    """

    def __init__(self, registry: ClientRegistry) -> None:
        self.estimate: float | None = None
        self.warning: str | None = None
        self._registry = registry

    def observe(self, replies: Replies, part: Part, aggregate: Vector) -> None:
        """Makes the estimate from the first gradients, and warns if it is too high for a vote."""
        if self.estimate is not None or not part.gradient_at or not aggregate.any():
            return
        spread = median(norm(vector - aggregate) for vector in replies.vectors(part))
        self.estimate = min(spread / norm(aggregate), 1e6)
        clients, max_byzantine = len(replies.names), replies.max_byzantine
        # A comparison by class is not misled by what makes whole gradients differ.
        is_vote_on_whole = replies.reference is None and not replies.by_class
        if is_vote_on_whole and max_byzantine * self.estimate >= clients:
            self.warning = (
                f"The replies are too unequal (heterogeneity {self.estimate:.1f}) to withstand "
                f"{max_byzantine} hostile clients of {clients} by vote: the sites differ, or liars "
                "are at work. Give the coordinator clean rows in data.reference, or name a site "
                "in defense.trusted."
            )
            self._registry.log_event("warning", None, self.warning)

    def save(self) -> dict[str, Any]:
        return {"estimate": self.estimate, "warning": self.warning}

    def restore(self, saved: dict[str, Any]) -> None:
        self.estimate, self.warning = saved["estimate"], saved["warning"]
