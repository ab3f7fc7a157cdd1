"""How a worker shares the cores with the process that it serves."""

import os
import sys
from contextlib import suppress


def yield_on_waking() -> None:
    """Tells Linux that this thread, and those that it starts, are not to interrupt running ones.

    Otherwise each client of a local run interrupts the coordinator while it sends to the others.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it, which only costs time
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
