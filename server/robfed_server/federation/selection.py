"""Stage 1: chooses which clients to ask."""

import hashlib
from functools import cache, partial
from itertools import islice

import numpy as np

from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, Transport


class Selection:
    """The stage that chooses each exchange's cohort and quorum."""

    def __init__(self, transport: Transport, registry: ClientRegistry, kit: CoordinatorKit) -> None:
        self._plan = plan = kit.settings.plan
        self._transport, self._registry = transport, registry
        self._needed = cache(partial(plan.defense.clients_needed, has_reference=kit.uses_reference))

    @property
    def share(self) -> float:
        """Returns the share of the members that a round's sample holds."""
        members = len(self._transport.members())
        return self._plan.sample_size(members) / members

    def select(self, sampled_round: int = 0) -> Cohort:
        """Returns the cohort to ask: all active clients, or the sample of `sampled_round`.

        Rounds count from 1, and 0 asks everyone.
        """
        registry, members = self._registry, self._transport.members()
        names = registry.active(members)
        if not (sampled_round and self._plan.clients.sample):
            max_byzantine = registry.remaining_byzantine
            return Cohort(names, self._quorum(len(names), max_byzantine), max_byzantine)
        names = self._sample(registry.members, names, sampled_round)
        max_byzantine = registry.cohort_byzantine
        return Cohort(names, self._quorum(len(names), max_byzantine), max_byzantine, is_sample=True)

    def byzantine_left(self, cohort: Cohort) -> int:
        """Returns how many of a cohort may still be hostile, less those that have been caught."""
        if not cohort.is_sample:
            return self._registry.remaining_byzantine
        return max(cohort.max_stragglers - len(self._registry.caught.intersection(cohort.names)), 0)

    def quorum(self, cohort: Cohort, left: int) -> int:
        """Returns the quorum among the `left` clients of a cohort that were not just excluded."""
        return min(cohort.quorum, self._quorum(left, self.byzantine_left(cohort)))

    def _quorum(self, asked: int, max_byzantine: int) -> int:
        """Returns how many of the clients asked must answer.

        A missing client may be honest, so those who answer must withstand all the liars left.
        """
        default = asked - max_byzantine if self._plan.task.needs_every_site else asked // 2 + 1
        return max(self._needed(max_byzantine), min(self._plan.network.quorum or default, asked))

    def _sample(self, members: list[str], active: list[str], round_number: int) -> list[str]:
        """Returns a round's sample: the first members in a secret order, and the trusted sites.

        Nothing that a client does changes that order, and one round's tells nothing of another's.
        """
        plan = self._plan
        secret = plan.seed if plan.defense.seed is None else plan.defense.seed
        seed = int.from_bytes(hashlib.sha256(f"sample {secret} {round_number}".encode()).digest())
        eligible, order = set(active), np.random.default_rng(seed).permutation(len(members))
        drawn = (members[at] for at in order if members[at] in eligible)
        size = plan.sample_size(len(members))
        return sorted({*islice(drawn, size), *eligible.intersection(plan.defense.trusted)})
