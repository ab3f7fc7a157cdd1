"""What the coordinator knows about each client, and what is left of its budget of liars."""

import dataclasses
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from robfed_common.data.profile import Profile
from robfed_common.text import printable

Status = Literal["ok", "suspected", "excluded", "lost"]

# Takes the kind of event, the client if it concerns one, and the reason.
Report = Callable[[str, str | None, str], None]


@dataclass
class Standing:
    """Rows and `balance` are the client's own claims. `signs` fade from 1, seen every round."""

    rows: int | None = None
    validation_rows: int = 0
    balance: float | None = None
    exclusion: str | None = None
    is_misfit: bool = False
    proof: dict[str, Any] | None = None
    absence: str | None = None
    signs: dict[str, float] = dataclasses.field(default_factory=dict)

    def verdict(self) -> tuple[Status, str | None]:
        if self.exclusion is not None:
            return "excluded", self.exclusion
        if self.absence is not None:
            return "lost", self.absence
        if seen := [sign for sign, strength in list(self.signs.items()) if strength > 0.5]:
            return "suspected", "; ".join(seen)
        return "ok", None


class Ledger:
    def __init__(self, names: Iterable[str], max_byzantine: int, report: Report) -> None:
        self.standings = {name: Standing() for name in names}
        self._max_byzantine, self._report = max_byzantine, report

    @property
    def budget(self) -> int:
        """How many of the clients still heard may be hostile."""
        standings = list(self.standings.values())
        caught = sum(s.exclusion is not None and not s.is_misfit for s in standings)
        return max(self._max_byzantine - caught, 0)

    def heard(self, members: Collection[str]) -> list[str]:
        """The members that are not excluded, in order of name. New ones are entered."""
        for name in members:
            if name not in self.standings:
                self.standings[name] = Standing()
        for name in self.standings.keys() - members:
            self.mark(name, "is no longer a member")
        return sorted(name for name in members if self.standings[name].exclusion is None)

    def enter(self, name: str, profile: Profile, classes: int) -> None:
        impurity = 1 - sum((count / profile.rows) ** 2 for count in profile.class_counts)
        self.standings[name].rows = profile.rows
        self.standings[name].validation_rows = profile.validation_rows
        self.standings[name].balance = min(impurity / (1 - 1 / classes), 1.0)

    def exclude(self, name: str, reason: str, proof: dict[str, Any] | None = None) -> None:
        standing = self.standings[name]
        standing.exclusion, standing.proof = printable(reason), proof
        self._report("excluded", name, standing.exclusion)

    def set_aside(self, name: str, reason: str) -> None:
        """For data that does not fit the others'. That may be a mistake, so the budget stays."""
        self.standings[name].is_misfit = True
        self.exclude(name, reason)

    def readmit(self, name: str) -> None:
        standing = self.standings[name]
        if standing.exclusion is not None:
            standing.exclusion, standing.proof, standing.is_misfit = None, None, False
            self._report("readmitted", name, "by the operator")

    def mark(self, name: str, absence: str | None) -> None:
        """Notes why a client gave no answer or, with None, that it gave one."""
        standing = self.standings[name]
        if (absence is None) != (standing.absence is None):
            self._report("lost" if absence else "recovered", name, absence or "answers again")
        standing.absence = absence

    def rows(self) -> list[dict[str, Any]]:
        """As `summary.json` lists clients."""
        return [
            dict(zip(("name", "status", "reason"), (name, *standing.verdict()), strict=True))
            | {"rows": standing.rows, "proof": standing.proof}
            for name, standing in sorted(self.standings.items())
        ]

    def save(self) -> dict[str, Any]:
        return {name: vars(s) | {"signs": dict(s.signs)} for name, s in self.standings.items()}

    def restore(self, saved: dict[str, Any]) -> None:
        self.standings |= {name: Standing(**fields) for name, fields in saved.items()}
