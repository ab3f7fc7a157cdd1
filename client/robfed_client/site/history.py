"""What became of each run that a staying site was offered. It grants nothing."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from robfed_client.site.proposal import cover_of, plan_code
from robfed_common.files.storage import append_line, whole_lines
from robfed_common.protocol.messages import PlanOffer

HISTORY_FILE = "history.jsonl"

Step = Literal["approved", "declined", "refused", "joined", "finished", "failed"]


def note(out: Path, offer: PlanOffer, step: Step, **details: str) -> None:
    """Appends a step of a run to the site's `history.jsonl`."""
    time, code = (
        datetime.now(UTC).isoformat(timespec="seconds"),
        offer.plan and plan_code(offer.plan),
    )
    line = {"format": 1, "time": time, "run": offer.run, "plan": code, "step": step}
    append_line(out / HISTORY_FILE, line | cover_of(offer.plan).cover() | details)


@dataclass
class PastRun:
    """A run's latest step. `details` has the keys of all of its lines."""

    run: str
    step: str = ""
    details: dict[str, str] = field(default_factory=dict)


def past_runs(out: Path) -> list[PastRun]:
    """Returns the runs in the history, the latest first."""
    runs: dict[str, PastRun] = {}
    for line in whole_lines(out / HISTORY_FILE):
        entry = {key: str(value) for key, value in line.items()}
        run = runs.setdefault(entry.get("run", ""), PastRun(entry.get("run", "")))
        # The refusal that follows a decision is only the coordinator being told of it.
        if (run.step, step := entry.get("step", "")) != ("declined", "refused"):
            run.step, run.details = step, run.details | {"reason": ""} | entry
    return list(reversed(runs.values()))
