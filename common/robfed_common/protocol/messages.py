"""What coordinator and clients say to each other, free of any transport.

Each class mirrors the protobuf message of the same name. Requests are `Operation`s.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

from robfed_common.arrays import Vector
from robfed_common.data.profile import Profile
from robfed_common.protocol.briefing import Briefing, KeyOffer
from robfed_common.protocol.losses import NO_LOSSES
from robfed_common.protocol.operation import Operation

PROTOCOL_VERSION = 2
MAX_OFFER_MIB = 1


@dataclass(frozen=True, eq=False)
class Call:
    """A request with its place in the run. No resume goes back before exchange `durable`."""

    exchange: int
    durable: int
    request: Operation
    round: int = 0
    batch_size: int = 0
    checkpoint: int = 0


@dataclass(frozen=True)
class Farewell:
    """The message that a run is over for good. An empty `failure` means that it finished."""

    failure: str


@dataclass(frozen=True)
class Report:
    """A finished run's pooled results, which come just ahead of the `Farewell`."""

    json: str


@dataclass(frozen=True)
class Hello:
    """Opens a client's stream.

    `rows` is a keyed hash of its rows, and `reading` has hashes of its `[data]` settings. `run` is
    that of the offer which a staying site has accepted, or which it `refuses`. With an
    `obstacle`, it has come only to say what keeps it away.
    """

    name: str
    task: str
    rows: str = ""
    reading: tuple[str, ...] = ()
    run: str = ""
    refuses: bool = False
    obstacle: str = ""
    lost_state: bool = False


@dataclass(frozen=True)
class PlanOffer:
    """The run that a coordinator offers to the sites that stay connected.

    An empty `plan` stands for the kits' own. `session` is new whenever a coordinator starts.
    A run that `has_ended` is offered to a site that missed its model.
    """

    run: str
    plan: str
    session: str
    has_ended: bool = False


@dataclass(frozen=True, eq=False)
class Answer:
    """A client's reply to an operation, with one vector for each part, and any `losses`."""

    vectors: tuple[Vector, ...]
    losses: Vector = field(default_factory=lambda: NO_LOSSES)


@dataclass(frozen=True)
class Overflow:
    """An honest client's way to say that its result is not finite."""


@dataclass(frozen=True)
class Refusal:
    """The reply that the site's policy forbids an answer. It does not count as an offence."""

    key: str
    reason: str


@dataclass(frozen=True)
class Rejected:
    """The result of checking a reply that breaks the protocol. It is never sent."""

    reason: str


Reply: TypeAlias = Answer | Profile | Overflow | Refusal | KeyOffer
FromCoordinator: TypeAlias = Call | Briefing | Report | Farewell
FromClient: TypeAlias = Hello | Reply
