"""What became of each run that a staying site was offered."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from robfed_client.site.proposal import cover_of, plan_code
from robfed_common.files.storage import append_line, mend_lines, sync_to_disk
from robfed_common.protocol.messages import PlanOffer

HISTORY_FILE = "history.jsonl"

Step = Literal["approved", "declined", "refused", "joined", "finished", "failed"]


class History:
    """The record of what became of each run that the site was offered, in `history.jsonl`."""

    def __init__(self, out: Path) -> None:
        self._path = out / HISTORY_FILE
        lines = mend_lines(self._path)
        self._approved = {
            (e.get("run"), e.get("plan")) for e in lines if e.get("step") == "approved"
        }

    def is_approved(self, run: str, code: str) -> bool:
        return (run, code) in self._approved

    def note(self, offer: PlanOffer, step: Step, **details: str) -> None:
        run, code = offer.run, offer.plan and plan_code(offer.plan)
        time = datetime.now(UTC).isoformat(timespec="seconds")
        line = {"format": 1, "time": time, "run": run, "plan": code, "step": step}
        append_line(self._path, line | cover_of(offer.plan).cover() | details)
        if step == "approved":
            sync_to_disk(self._path)
            self._approved.add((run, code))
