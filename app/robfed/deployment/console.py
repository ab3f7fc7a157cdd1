"""Calls to a live coordinator, made with a kit's identity."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from robfed_common.errors import InputError, RunError
from robfed_common.text import printable
from robfed_common.wire.addresses import address, checked_address
from robfed_common.wire.channel import SERVICE, open_blocking_channel
from robfed_common.wire.diagnosis import certificate_fault, likely_cause
from robfed_common.wire.identity import Identity, load_identity
from robfed_common.wire.settings import NetworkSettings
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server import kit as coordinator_kit

FORMAT = 1
CALL_SECONDS = 20
LISTED_CLIENTS = 50

_MISUSES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT)
_SILENCES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


class NoAnswerError(RunError):
    """An error raised when the coordinator cannot be reached, which may soon change."""


@dataclass(frozen=True)
class Console:
    """A caller of a live coordinator.

    `member` is the client whose kit is used, or None for the coordinator's kit.
    """

    target: str
    identity: Identity | None
    network: NetworkSettings
    member: str | None

    @classmethod
    def open(cls, kit: Path, coordinator: str | None, *, insecure: bool) -> Self:
        """Returns a console that dials with the address and identity in a kit."""
        if (kit / coordinator_kit.SETTINGS_FILE).is_file():
            own = coordinator_kit.read_settings(kit)
            network, member = own.plan.network, None
            target = address(own.host, network.port)
        else:
            from robfed_client.kit import read_settings

            settings = read_settings(kit)
            network, member, target = settings.network, settings.name, settings.coordinator
        identity = None if insecure else load_identity(kit)
        return cls(checked_address(coordinator or target), identity, network, member)

    def status(self) -> pb.Status:
        return pb.Status.FromString(self.call("GetStatus", pb.StatusRequest()))

    def readmit(self, name: str) -> None:
        self.call("Readmit", pb.ReadmitRequest(name=name))

    def check(self) -> None:
        """Raises unless the coordinator answers and, for a client's kit, is connected to it."""
        connected = {client.name for client in self.status().clients if client.connected}
        if self.member is not None and self.member not in connected:
            raise RunError(f"{self.member} is not connected to {self.target}.")

    def call(self, method: str, request: Message) -> bytes:
        """Makes a call that has one answer, and returns that."""
        return b"".join(self.stream(method, request, CALL_SECONDS))

    def stream(self, method: str, request: Message, seconds: float | None) -> Iterator[bytes]:
        """Makes a call, and yields each answer. It uses no event loop: a notebook has one."""
        with open_blocking_channel(self.target, self.identity, self.network) as channel:
            call: Any = channel.unary_stream(f"/{SERVICE}/{method}")
            try:
                yield from call(request.SerializeToString(), timeout=seconds)
            except grpc.RpcError as error:
                raise self._explained(error) from error

    def _explained(self, error: grpc.RpcError) -> InputError | RunError:
        details = printable(error.details() or "", 1000)
        if error.code() in _SILENCES:
            cause = likely_cause(details, self.target, self.network)
            if fault := certificate_fault(details, self.target):
                return RunError(fault)
            return NoAnswerError(
                f"No coordinator answers at {self.target}. {cause} gRPC says: {details}"
            )
        kind = InputError if error.code() in _MISUSES else RunError
        return kind(f"The coordinator at {self.target} refused: {details.rstrip('.')}.")


def as_table(status: pb.Status) -> dict[str, Any]:
    """Returns the status as JSON values.

    Clients have the keys that they have in `summary.json`, with `connected` and `presence`.
    """
    return {
        "format": FORMAT,
        "phase": status.phase,
        "round": status.round,
        "rounds": status.rounds,
        "exchanges": status.exchanges,
        "max_byzantine": status.max_byzantine,
        "metrics": dict(sorted(status.metrics.items())),
        "clients": [
            {
                "name": c.name,
                "status": c.status,
                "reason": c.reason or None,
                "connected": c.connected,
                "presence": c.presence,
            }
            for c in status.clients
        ],
    }


def as_lines(status: pb.Status) -> Iterator[str]:
    """Returns the status as lines for a terminal.

    They are made printable, so that the coordinator's text cannot control the terminal.
    """
    lines = [
        f"{status.phase}: round {status.round} of {status.rounds}, {status.exchanges} exchanges, "
        f"withstanding {status.max_byzantine} hostile"
        if status.phase != "idle"
        else "idle: no run is in progress",
        "  ".join(f"{name} {value:.4g}" for name, value in sorted(status.metrics.items())),
    ]
    listed = list(status.clients)
    if len(listed) > LISTED_CLIENTS:
        counts = Counter(client.status for client in listed)
        counts.update(c.presence for c in listed if c.presence != "connected")
        told = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common() if count)
        lines.append(f"{len(listed):,} clients: {told}. --json lists them all.")
        odd = [
            client for client in listed if (client.status, client.presence) != ("ok", "connected")
        ]
        listed = sorted(odd, key=lambda c: c.status in ("ok", "different"))[:LISTED_CLIENTS]
    width = max((len(client.name) for client in listed), default=0)
    for client in listed:
        link = f"{client.presence:{max(9, *(len(each.presence) for each in listed))}}"
        lines.append(f"{client.name:{width}}  {link}  {client.status:9}  {client.reason}")
    return (printable(line.rstrip()) for line in lines if line)
