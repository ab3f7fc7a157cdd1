"""Logs on standard error. Apart from the display, which a client has no need to import."""

import logging
import sys


class _StandardError(logging.Handler):
    """Looks the stream up each time, since a live display swaps it. Says a warning only once."""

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
    """`membership` adds the coordinator's routine events, such as each client's joining."""
    log = logging.getLogger("robfed")
    log.handlers = [_StandardError()]
    log.setLevel(logging.INFO)
    log.getChild("events").setLevel(logging.INFO if membership else logging.WARNING)
