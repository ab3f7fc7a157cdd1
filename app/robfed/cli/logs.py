"""Logs on standard error.

They are kept apart from the display, which a client has no need to import.
"""

import logging
import sys


class _StandardError(logging.Handler):
    """A handler that prints to standard error, and prints each warning only once.

    It looks the stream up each time, since a live display swaps it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._warned:
            print(message, file=sys.stderr, flush=True)
        if record.levelno >= logging.WARNING and len(self._warned) < 1000:
            self._warned.add(message)


def show_logs(*, membership: bool = True) -> None:
    """Sends robfed's log to standard error.

    `membership` adds the coordinator's routine events, such as each client's joining.
    """
    log = logging.getLogger("robfed")
    log.handlers = [_StandardError()]
    log.setLevel(logging.INFO)
    log.getChild("events").setLevel(logging.INFO if membership else logging.WARNING)
