"""Whether a member computes what this run is about: its task, its label, and the same rows."""

from pathlib import Path

from robfed_common.data.reading_hashes import differing_keys
from robfed_server.plan import Plan
from robfed_common.protocol.messages import Hello, PlanOffer
from robfed_common.files.storage import append_line, mend_lines
from robfed_server.training.algorithms import operations_needed
from robfed_server.registry import EventLog

ROWS_FILE = "digests.jsonl"

# What a client can do that lists no capabilities.
FIRST_RELEASE_OPERATIONS = [
    "Describe",
    "LowerGradient",
    "UpperGradient",
    "PenaltyGradient",
    "JointGradients",
    "HessianProduct",
    "ImplicitGradient",
    "NewtonDirection",
    "LineSlopes",
    "Smoothness",
    "Evaluate",
    "Finish",
    "Sensitivity",
    "RefitGradients",
]


class Consistency:
    """Catches mistakes, not lies: it goes by what a member says of itself in its `Hello`.

    A digest of rows is keyed with the member's private key, so it is filed under its `credential`.
    """

    def __init__(self, plan: Plan, offer: PlanOffer, folder: Path, log_event: EventLog) -> None:
        self.offer = offer
        self._task, self._needs = plan.task.fingerprint(), operations_needed(plan)
        self._tables, self._path, self._log_event = plan.data, folder / ROWS_FILE, log_event
        self._rows = {line.get("credential"): line.get("rows") for line in mend_lines(self._path)}
        self._warned: set[str] = set()

    def objection(self, hello: Hello, credential: str) -> str | None:
        """Why this member cannot take part, if it cannot."""
        if self.offer.plan and not hello.run:
            return "the coordinator serves another plan than the kit's; join with --stay"
        if hello.run and hello.run != self.offer.run:
            return "the run that it came for is over, and another has begun"
        if hello.refuses:
            return None
        differing = differing_keys(self._tables, hello.reading) if hello.reading else []
        if hello.task != self._task:
            return "its [task] differs from the coordinator's; use kits that were made together"
        if "data.label" in differing:
            return "its data.label differs from the coordinator's; use kits that were made together"
        if lacking := self._needs - set(hello.capabilities or FIRST_RELEASE_OPERATIONS):
            return f"this run needs {', '.join(sorted(lacking))}, which it lacks; upgrade robfed"
        if hello.rows and hello.rows != self._rows.get(credential, hello.rows):
            return "its rows differ from those that it began this run with; join with those"
        if differing and hello.name not in self._warned:
            self._warned.add(hello.name)
            reason = f"its kit differs in {', '.join(differing)}, and its rows are read by its own"
            self._log_event("warning", hello.name, reason)
        return None

    def note_training(self, hello: Hello, credential: str) -> None:
        """Until it is first asked to train, a member may still mend its rows."""
        if hello.rows and credential not in self._rows:
            line = {"client": hello.name, "credential": credential, "rows": hello.rows}
            append_line(self._path, line)
            self._rows[credential] = hello.rows
