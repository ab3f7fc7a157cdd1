"""A plan that waits for the operator's word, and the prompt that asks for it on a terminal."""

import json
import logging
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from robfed_client.kit import ClientKit
from robfed_client.privacy.preview import expression_lines, preview
from robfed_client.site.proposal import propose
from robfed_common.protocol.cover import Cover
from robfed_common.text import printable

log = logging.getLogger("robfed")


@dataclass(frozen=True)
class Review:
    """All that an operator needs to decide on a plan. `caution` is a risk to point out."""

    run: str
    code: str
    kit: ClientKit
    out: Path
    caution: str | None
    cover: Cover

    def settings(self) -> list[str]:
        """Returns the plan's settings, as lines that are safe to show."""
        table = json.loads(propose(self.kit.settings, self.cover))
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
        return [printable(line, len(line)) for line in lines]

    def preview(self) -> list[str]:
        """Returns what would leave, or only the plan's expressions if no row has been read."""
        if not self.kit.shards:
            return [*expression_lines(self.kit.settings.data), "No row is read until you approve."]
        return list(preview(self.kit, self.out))


def ask_on_terminal(review: Review) -> bool:
    """Shows the plan and what would leave under it, and returns whether the operator approves."""
    log.info("\nThe coordinator proposes plan %s:", review.code or "of the kit")
    for line in review.settings():
        log.info("  %s", line)
    log.info("\n%s", "\n".join(review.preview()))
    if review.caution:
        log.warning("%s", review.caution)
    if sys.stdin is not None and sys.stdin.isatty():
        with suppress(EOFError):
            if input("\nRun this plan? [y/N] ").strip().lower() in ("y", "yes"):
                return True
    remedy = 'To approve it, write plans = ["%s"] in the --policy file. Then have it served again.'
    if review.code:
        log.info(remedy, review.code)
    return False
