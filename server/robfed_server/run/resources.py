"""What a run has from the moment that it starts, before any client has joined."""

from functools import partial

import psutil

from robfed_common.errors import InputError
from robfed_server.federation.collector import Collector
from robfed_server.federation.sampling import byzantine_in_sample
from robfed_server.kit import CoordinatorKit
from robfed_server.plan import Plan
from robfed_server.privacy.secure_sums import SecureSums
from robfed_server.privacy.tallies import Tallies
from robfed_server.registry import ClientRegistry
from robfed_server.run.folder import RunFolder
from robfed_server.transport.base import Transport


class Resources:
    """A run's kit, folder, transport, registry, collector and tallies."""

    def __init__(self, kit: CoordinatorKit, transport: Transport, folder: RunFolder) -> None:
        self.kit, self.plan, self.folder = kit, kit.settings.plan, folder
        max_byzantine = self.plan.max_byzantine(len(transport.members()))
        # A group's name has a space, so it cannot clash with a client's.
        groups = {f"group {at + 1}": names for at, names in enumerate(kit.settings.groups)}
        if bool(groups) != bool(self.plan.privacy.secure_sums):
            raise InputError(
                "privacy.secure_sums is fixed in every kit. To change it, provision again."
            )
        if groups:
            transport = SecureSums(transport, groups, self._weight, self.plan.task.dtype)
        self.registry = ClientRegistry(
            sorted(transport.members()), max_byzantine, folder.event, groups
        )
        if self.plan.clients.sample:
            size, rounds = self.plan.sample_size(len(transport.members())), self.plan.rounds
            self.registry.in_sample = partial(byzantine_in_sample, sample=size, rounds=rounds)
        if self.plan.defense.rule is not None:
            _check_memory(self.plan, self.plan.sample_size(len(transport.members())))
        self.transport, self.collector = transport, Collector(transport, self.registry, kit)
        self.tallies = Tallies(transport, self.registry, self.collector)

    def _weight(self, group: str) -> int | None:
        is_uniform = self.plan.defense.weighting == "uniform"
        return len(self.registry.groups[group]) if is_uniform else self.registry.records[group].rows


def _check_memory(plan: Plan, clients: int) -> None:
    pipeline = plan.defense.pipeline(0)
    if (needed := pipeline.pairwise_bytes(clients)) > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"{pipeline} compares every pair of the {clients:,} clients, which takes about "
            f"{needed / 2**30:.1f} GiB, and this machine has {memory / 2**30:.1f}. Set "
            "clients.sample, or leave defense.rule out: the default defence needs no such memory."
        )
