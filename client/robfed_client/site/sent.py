"""A site's `sent.jsonl`, summed up by run for its operator."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from robfed_common.files.storage import whole_lines


class ReplyKind(NamedTuple):
    """The replies that showed the same thing, in the same way."""

    reveals: str
    is_masked: bool


@dataclass
class SentInRun:
    """All that left in one run. `contents` are the replies that the log keeps whole."""

    run: str
    time: str
    replies: Counter[ReplyKind] = field(default_factory=Counter)
    numbers: Counter[ReplyKind] = field(default_factory=Counter)
    contents: list[Any] = field(default_factory=list)


_KEPT_WHOLE = {
    "Profile": "a summary of its columns",
    "Refusal": "a refusal",
    "ColumnList": "the names and kinds of the columns that it offers",
}


def sent_by_run(log: Path) -> list[SentInRun]:
    """Returns what was sent in each run, the latest first. `join` without --stay names no run."""
    runs: dict[str, SentInRun] = {}
    name = ""
    for line in whole_lines(log):
        if is_hello := line.get("reply") == "Hello":
            name = str(line.get("run"))
        own = "(no run)" if line.get("reply") == "ColumnList" else name
        run = runs.setdefault(own, SentInRun(own, str(line.get("time"))))
        if not is_hello:
            told = _KEPT_WHOLE.get(str(line.get("reply"))) or str(line.get("reveals"))
            run.replies[kind := ReplyKind(told, bool(line.get("masked")))] += 1
            run.numbers[kind] += numbers if isinstance(numbers := line.get("numbers"), int) else 0
            if "content" in line and line["content"] not in run.contents:
                run.contents.append(line["content"])
    return list(reversed(runs.values()))
