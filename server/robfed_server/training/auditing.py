"""Stage 4: excludes each client whose reply is well formed but says something impossible."""

from collections.abc import Callable
from dataclasses import replace

from robfed_common.arrays import Arrays
from robfed_server.defense.audit import Audit
from robfed_server.federation.replies import Replies
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import QuorumLostError


class Auditing:
    def __init__(
        self, audit: Audit, registry: ClientRegistry, keep_evidence: Callable[[str, Arrays], None]
    ) -> None:
        self.audit, self._registry, self._keep_evidence = audit, registry, keep_evidence

    def __call__(self, replies: Replies) -> Replies:
        proofs = self.audit.examine(replies)
        for name, proof in proofs.items():
            self._keep_evidence(name, proof.arrays)
            self._registry.exclude(name, proof.reason, proof.figures)
        if len(proofs) == len(replies.by_client):
            raise QuorumLostError("Every client that answered failed the convexity audit.")
        left = max(replies.max_byzantine - len(proofs), 0)
        return replace(replies.without(proofs), max_byzantine=left)
