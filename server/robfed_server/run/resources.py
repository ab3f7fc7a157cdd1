"""What a run has from the moment that it starts, before any client has joined."""

from robfed_server.federation.collector import Collector
from robfed_server.kit import CoordinatorKit
from robfed_server.registry import ClientRegistry
from robfed_server.run.folder import RunFolder
from robfed_server.transport.base import Transport


class Resources:
    def __init__(self, kit: CoordinatorKit, transport: Transport, folder: RunFolder) -> None:
        self.kit, self.plan, self.transport, self.folder = kit, kit.settings.plan, transport, folder
        members = sorted(transport.members())
        self.registry = ClientRegistry(members, self.plan.max_byzantine(len(members)), folder.event)
        self.collector = Collector(transport, self.registry, kit)
