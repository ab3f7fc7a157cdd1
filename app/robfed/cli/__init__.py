"""The `robfed` command. It imports almost nothing until it can take a Ctrl-C."""

import os
import signal
import sys
import threading

from robfed_common.errors import explain

INTERRUPTED = 130


def main() -> None:
    """Runs the command line, and turns failures and signals into exit statuses."""
    interrupts: list[int] = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    def report_ignored(ignored: "sys.UnraisableHookArgs") -> None:
        """Raises a Ctrl-C again if a finaliser swallowed it.

        Python ignores an exception in a finaliser, and every import runs one.
        """
        if interrupts and ignored.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, signal.raise_signal, interrupts[-1:]).start()
        else:
            sys.__unraisablehook__(ignored)

    sys.unraisablehook = report_ignored
    # Container runtimes stop a process with SIGTERM; it should checkpoint as on Ctrl-C.
    signal.signal(signal.SIGTERM, interrupt)
    for number in (signal.SIGINT, *([] if sys.platform == "win32" else [signal.SIGHUP])):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
    # gRPC would log failed handshakes, which any stranger can cause, and ordinary hang-ups.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        from robfed.cli.commands import app

        app(prog_name="robfed")
    except (Exception, KeyboardInterrupt) as error:
        if failure := explain(error):
            print(f"robfed: {failure}", file=sys.stderr)
            sys.exit(failure.exit_status)
        # A library that is interrupted while it loads raises an error of its own instead.
        if interrupts or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        raise
