"""Counts an exchange's replies towards its quorum, at a fixed cost for each reply."""

from robfed_common.protocol.messages import Overflow, Refusal, Rejected
from robfed_server.transport.base import Cohort


class Attendance:
    """A running count of who has answered an exchange.

    The numbers count a cohort's groups or, where it has none, its clients.

    `answered` have replied in full, and `usable` of those with results. `void` have a member that
    replied with none. `silent` names the clients that have not replied.
    """

    def __init__(self, cohort: Cohort) -> None:
        groups = cohort.groups or [(name,) for name in cohort.names]
        self.total, self.answered, self.usable = len(groups), 0, 0
        self.silent = set(cohort.names)
        self._group_of = {name: at for at, group in enumerate(groups) for name in group}
        self._lacking = list(map(len, groups))
        self._void: set[int] = set()

    @property
    def void(self) -> int:
        return len(self._void)

    def add(self, name: str, reply: object) -> None:
        self.silent.discard(name)
        if (group := self._group_of.pop(name, None)) is None:
            return
        if isinstance(reply, Overflow | Refusal | Rejected):
            self._void.add(group)
        self._lacking[group] -= 1
        if not self._lacking[group]:
            self.answered += 1
            self.usable += group not in self._void
