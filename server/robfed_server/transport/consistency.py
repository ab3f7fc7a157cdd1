"""Checks that a member has this run's task and label, and the rows that it began with."""

from pathlib import Path

from robfed_common.data.reading_hashes import differing_keys
from robfed_common.files.storage import append_line, mend_lines
from robfed_common.protocol.messages import Hello, PlanOffer
from robfed_common.text import printable
from robfed_server.plan import Plan
from robfed_server.registry import EventLog

ROWS_FILE = "digests.jsonl"


class Consistency:
    """A check that a member fits the run.

    It catches mistakes, not lies: it goes by what the member says of itself in its `Hello`.

    A digest of rows is keyed with the member's private key, so it is filed under its `credential`.
    """

    def __init__(self, plan: Plan, offer: PlanOffer, folder: Path, log_event: EventLog) -> None:
        self.offer = offer
        self._task = plan.task.fingerprint()
        self._tables, self._path, self._log_event = plan.data, folder / ROWS_FILE, log_event
        self._rows = {line.get("credential"): line.get("rows") for line in mend_lines(self._path)}
        self._warned: set[str] = set()
        self._reset: set[str] = set()

    def objection(self, hello: Hello, credential: str) -> str | None:
        """Returns why this member cannot take part, or None if it can."""
        if hello.obstacle:
            return f"it cannot take part for now, and says that {printable(hello.obstacle, 300)}"
        if self.offer.plan and not hello.run:
            return "the coordinator serves another plan than the kit's; join with --stay"
        if hello.run and hello.run != self.offer.run:
            return "the run that it came for is over, and another has begun"
        if hello.refuses:
            return None
        differing = differing_keys(self._tables, hello.reading)
        if hello.task != self._task:
            return "its [task] differs from the coordinator's; use kits that were made together"
        if "data.label" in differing:
            return "its data.label differs from the coordinator's; use kits that were made together"
        if self.has_other_rows(hello, credential):
            return "it has other rows than those that it began this run with; join with those"
        if hello.lost_state and hello.name not in self._reset:
            self._reset.add(hello.name)
            self._log_event("reset", hello.name, "it went on without its earlier private state")
        if differing and hello.name not in self._warned:
            self._warned.add(hello.name)
            reason = f"its kit differs in {', '.join(differing)}, and its rows are read by its own"
            self._log_event("warning", hello.name, reason)
        return None

    def has_other_rows(self, hello: Hello, credential: str) -> bool:
        return bool(hello.rows) and hello.rows != self._rows.get(credential, hello.rows)

    def note_training(self, hello: Hello, credential: str) -> None:
        """Records the digest of a member's rows when it is first asked to train.

        Until then, the member may still mend its rows.
        """
        if hello.rows and credential not in self._rows:
            line = {"client": hello.name, "credential": credential, "rows": hello.rows}
            append_line(self._path, line)
            self._rows[credential] = hello.rows
