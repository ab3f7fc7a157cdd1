"""What the coordinator needs of a transport."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from robfed_common.tasks.context import Briefing, KeyOffer
from robfed_common.errors import RunError
from robfed_common.protocol.messages import Call

# The keys that each client's briefing carries: those of its own group, under secure sums.
Offers = Mapping[str, tuple[KeyOffer, ...]]


@dataclass(frozen=True)
class Cohort:
    """Whom an exchange asks, how many must answer, and how many slow ones may be left behind.

    With `groups`, both numbers count those, and a group answers only as a whole.
    """

    names: Sequence[str]
    quorum: int
    max_stragglers: int
    groups: Sequence[Sequence[str]] = ()
    is_sample: bool = False


class Transport(Protocol):
    def members(self) -> Collection[str]:
        """The same object for as long as the members are the same."""

    def gather(self, names: Sequence[str], quorum: int) -> None:
        """Waits until the run can start."""

    def brief(self, briefing: Briefing, offers: Offers | None = None) -> None: ...

    def exchange(self, call: Call, cohort: Cohort, reply_bytes: int) -> Mapping[str, object]:
        """What arrived in time, unchecked, by sender."""

    def flush_client_state(self, exchange: int) -> None:
        """Returns once the clients' private state after `exchange` would outlast them."""


class QuorumLostError(RunError):
    pass
