"""What coordinator and clients say to each other, free of any transport.

Each class mirrors the protobuf message of the same name. Requests are in `operations`.
"""

from dataclasses import dataclass
from typing import TypeAlias

from robfed_common.arrays import Vector
from robfed_common.tasks.context import Briefing, KeyOffer
from robfed_common.data.profile import Profile
from robfed_common.protocol.operation import Operation

PROTOCOL_VERSION = 1
# A capability beside the operations: to heed `Call.batch_size`.
MINIBATCHES = "Minibatches"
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
    """The run is over for good. An empty `failure` means that it finished."""

    failure: str


@dataclass(frozen=True)
class Hello:
    """Opens a stream. `capabilities` are the operations that the client can compute.

    `rows` is a keyed hash of its rows, and `reading` has hashes of its `[data]` settings. `run` is
    that of the offer which a staying site has accepted, or which it `refuses`.
    """

    name: str
    task: str
    capabilities: tuple[str, ...] = ()
    rows: str = ""
    reading: tuple[str, ...] = ()
    run: str = ""
    refuses: bool = False


@dataclass(frozen=True)
class PlanOffer:
    """An empty `plan` stands for the kits' own. `session` is new whenever a coordinator starts."""

    run: str
    plan: str
    session: str


@dataclass(frozen=True, eq=False)
class Answer:
    vectors: tuple[Vector, ...]


@dataclass(frozen=True)
class Overflow:
    """An honest client's way to say that its result is not finite."""


@dataclass(frozen=True)
class Refusal:
    """The site's policy forbids an answer. That is no offence."""

    key: str
    reason: str


@dataclass(frozen=True)
class Rejected:
    """What validation makes of a reply that breaks the protocol. Never sent."""

    reason: str


Reply: TypeAlias = Answer | Profile | Overflow | Refusal | KeyOffer
FromCoordinator: TypeAlias = Call | Briefing | Farewell
FromClient: TypeAlias = Hello | Reply
