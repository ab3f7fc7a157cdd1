"""What the coordinator needs of a transport."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from robfed_common.errors import RunError
from robfed_common.protocol.briefing import Briefing, KeyOffer
from robfed_common.protocol.messages import Call

# The keys that each client's briefing carries: those of its own group, under secure sums.
Offers = Mapping[str, tuple[KeyOffer, ...]]


@dataclass(frozen=True)
class Cohort:
    """The clients that an exchange asks.

    `quorum` of them must answer, and `max_stragglers` slow ones may be left behind.

    With `groups`, both numbers count those, and a group answers only as a whole.
    """

    names: Sequence[str]
    quorum: int
    max_stragglers: int
    groups: Sequence[Sequence[str]] = ()
    is_sample: bool = False


class Transport(Protocol):
    """A way to send requests to clients and receive their replies."""

    def members(self) -> Collection[str]:
        """Returns the members' names, as the same object for as long as they do not change."""

    def gather(self, names: Sequence[str], quorum: int) -> None:
        """Waits until the run can start."""

    def brief(self, briefing: Briefing, offers: Offers | None = None) -> None: ...

    def exchange(self, call: Call, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        """Sends a call, and returns the replies that arrived in time, unchecked, by sender."""

    def obstacle(self, name: str) -> str | None:
        """Returns what a member that is away has said keeps it so, if anything."""

    def flush_client_state(self, exchange: int) -> None:
        """Returns once the clients' private state after `exchange` would survive their ending."""


class QuorumLostError(RunError):
    """An error raised when too few clients answer for the run to go on."""
