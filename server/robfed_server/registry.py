"""What the coordinator knows about each client, and how many of them may still be Byzantine."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from robfed_common.data.profile import Profile
from robfed_common.text import printable
from robfed_server.stateful import Stored

Status = Literal["ok", "different", "suspected", "excluded", "lost"]

# The anomalies. Their words are also their keys in checkpoints.
FAR = "its replies lie far from the others'"
COPIES = "its replies equal another client's"
DISTRUSTED = "its replies disagree with the reference rows"
UNLIKE_TRUSTED = "its replies disagree with the trusted sites'"

# Takes the kind of event, the client if it concerns one, and the reason.
EventLog = Callable[[str, str | None, str], None]


@dataclass
class ClientRecord(Stored):
    """The coordinator's record of one client.

    The row counts and `balance` are the client's own claims. `anomalies` are moving averages of 0/1
    flags.
    """

    rows: int | None = None
    validation_rows: int = 0
    balance: float | None = None
    exclusion: str | None = None
    is_excused: bool = False
    proof: dict[str, Any] | None = None
    absence: str | None = None
    anomalies: dict[str, float] = field(default_factory=dict)
    members_rows: dict[str, int] = field(default_factory=dict)  # of a group

    @cached_property
    def saved(self) -> dict[str, Any]:
        """Returns the record as a checkpoint stores it.

        The result is cached until a field is set, since a round may change few of many records.
        """
        return self.save()

    def __setattr__(self, name: str, value: object) -> None:
        vars(self).pop("saved", None)
        super().__setattr__(name, value)

    def status(self) -> tuple[Status, str | None]:
        """Returns the client's status, and the reason for it."""
        if self.exclusion is not None:
            return "excluded", self.exclusion
        if self.absence is not None:
            return "lost", self.absence
        if seen := [anomaly for anomaly, score in self.anomalies.items() if score > 0.5]:
            # Honest sites can be unlike the rest, so that alone is no ground for suspicion.
            is_innocent = {FAR, UNLIKE_TRUSTED}.issuperset(seen)
            return "different" if is_innocent else "suspected", "; ".join(seen)
        return "ok", None


class ClientRegistry:
    """The records of all clients, and the count of liars that may remain.

    Under secure sums, a record belongs to a group, and stands for each of its members.
    """

    def __init__(
        self,
        names: Iterable[str],
        max_byzantine: int,
        log_event: EventLog,
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.records, self.groups = {name: ClientRecord() for name in names}, groups or {}
        self.max_byzantine, self.log_event = max_byzantine, log_event
        # Maps the numbers of clients and of hostile clients to the most hostile ones in a round's
        # sample.
        self.in_sample: Callable[[int, int], int] | None = None
        self.members: list[str] = []  # in order, as `active` last saw them
        self.profiles_recorded = 0
        self._present: set[str] = set()
        self._excluded: set[str] = set()
        self._homes = {name: group for group, names in self.groups.items() for name in names}

    def record_name(self, client: str) -> str:
        """Returns the name of a client's record: its group's if it has one, or else its own."""
        return self._homes.get(client, client)

    @property
    def caught(self) -> set[str]:
        """The clients that were excluded for misbehaving, without those that were excused."""
        return {name for name in list(self._excluded) if not self.records[name].is_excused}

    @property
    def remaining_byzantine(self) -> int:
        return max(self.max_byzantine - len(self.caught), 0)

    @property
    def cohort_byzantine(self) -> int:
        """Returns how many clients of the next training exchange may be Byzantine."""
        if self.in_sample is None:
            return self.remaining_byzantine
        clients = len(self._present) - len(self._present & self._excluded)
        return self.in_sample(clients, min(self.remaining_byzantine, clients))

    def active(self, members: Collection[str]) -> list[str]:
        """Returns the members that are not excluded, in order of name. New members get a record."""
        if (present := set(members)) != self._present:
            self._present, self.members = present, sorted(present)
            for name in self.members:
                if name not in self.records:
                    self.records[name] = ClientRecord()
            for name in self.records.keys() - present:
                self.set_absence(name, "is no longer a member")
        return [name for name in self.members if name not in self._excluded]

    def record_profile(self, name: str, profile: Profile, balance: float) -> None:
        record = self.records[self.record_name(name)]
        self.profiles_recorded += 1
        record.rows = (earlier := record.rows or 0) + profile.rows
        record.validation_rows += profile.validation_rows
        if name in self._homes:
            record.members_rows = record.members_rows | {name: profile.rows}
        record.balance = balance + ((record.balance or 0.0) - balance) * earlier / record.rows

    def exclude(self, name: str, reason: str, proof: dict[str, Any] | None = None) -> None:
        record = self.records[name]
        record.exclusion, record.proof = printable(reason), proof
        self._excluded.add(name)
        self.log_event("excluded", name, record.exclusion)

    def excuse(self, name: str, reason: str) -> None:
        """Excludes a client that refused, or whose data does not fit.

        Such a client does not count as a caught liar.
        """
        if (home := self.record_name(name)) != name:
            name, reason = home, f"has a member, {name}, that {reason}"
        self.records[name].is_excused = True
        self.exclude(name, reason)

    def readmit(self, name: str) -> None:
        record = self.records[name]
        if record.exclusion is not None:
            record.exclusion, record.proof, record.is_excused = None, None, False
            self._excluded.discard(name)
            self.log_event("readmitted", name, "by the operator")

    def set_absence(self, name: str, absence: str | None) -> None:
        """Notes why a client gave no answer or, with None, that it gave one."""
        record = self.records[name]
        if absence == record.absence:
            return  # a record that is set must be saved anew
        if (absence is None) != (record.absence is None):
            self.log_event("lost" if absence else "recovered", name, absence or "answers again")
        record.absence = absence

    def typical_rows(self) -> float:
        return float(np.median([r.rows for r in self.records.values() if r.rows] or 1))

    def rows_per_validation_row(self) -> float:
        """Returns the ratio of training rows to validation rows, as the clients claim it.

        A Byzantine majority could claim anything, so in that case the ratio is 1.
        """
        claims = [r for r in self.records.values() if r.rows and r.validation_rows]
        if not claims or 2 * self.max_byzantine >= len(self.records):
            return 1.0
        train, validation = np.array([(r.rows, r.validation_rows) for r in claims], float).T
        if self.max_byzantine:
            return float(np.median(train / validation))
        return float(train.sum() / validation.sum())

    def rows(self) -> list[dict[str, Any]]:
        """Returns a row for each client, as `summary.json` lists them."""
        records, rows = sorted(self.records.items()), []
        claims = [(r.rows, r.balance or 0.0) for _, r in records if r.rows] or [(0, 0.0)]
        usual_rows, usual_balance = np.median(claims, axis=0)
        for name, record in records:
            status, reason = record.status()
            if status == "different" and record.rows:
                if record.rows < usual_rows / 3:
                    holder = "its group" if name in self.groups else "it"
                    reason = f"{reason}; {holder} has {record.rows:,} rows"
                    reason = f"{reason}, and most {usual_rows:,.0f}"
                if abs((record.balance or 0.0) - usual_balance) > 0.15:
                    reason = f"{reason}; its mix of labels is unlike theirs"
            row = {"status": status, "reason": reason, "rows": record.rows, "proof": record.proof}
            rows += [
                {"name": each, "group": name} | row | {"rows": record.members_rows.get(each)}
                for each in self.groups.get(name, ())
            ] or [{"name": name} | row]
        return sorted(rows, key=itemgetter("name"))

    def save(self) -> dict[str, Any]:
        return {name: record.saved for name, record in self.records.items()}

    def restore(self, saved: dict[str, Any]) -> None:
        self.records |= {name: ClientRecord().restored(each) for name, each in saved.items()}
        self._excluded = {name for name, each in self.records.items() if each.exclusion is not None}
