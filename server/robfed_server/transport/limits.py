"""How many connections the coordinator takes, and how often it serves each member's calls."""

import math
import sys
from contextlib import suppress

from robfed_common.errors import InputError, RunError
from robfed_common.wire.settings import NetworkSettings

SPARE_CONNECTIONS = 1024
RESERVED_FILES = 128  # so that no crowd of callers keeps a checkpoint from being written

BURST_CALLS = 20
# gRPC buffers up to 4 MiB of what a waiting call sends, so not every call can be made to wait.
WAITING_CALLS = 16


class Throttle:
    """A token bucket for each member."""

    def __init__(self, calls_per_second: float) -> None:
        self._interval = 1 / calls_per_second
        self._next_turn: dict[str, float] = {}

    def delay(self, name: str, now: float) -> float | None:
        """Books a call's turn, and returns the seconds until then. None if too many are booked."""
        earliest = now - (BURST_CALLS - 1) * self._interval
        turn = max(self._next_turn.get(name, -math.inf), earliest)
        if turn - now > WAITING_CALLS * self._interval:
            return None
        self._next_turn[name] = turn + self._interval
        return max(turn - now, 0.0)


def connection_limit(network: NetworkSettings, members: int) -> int:
    """Returns how many connections the coordinator accepts.

    It also raises this process's limit on open files as far as they need and the system allows.
    """
    wanted = network.max_connections or 2 * members + SPARE_CONNECTIONS
    if wanted <= members:
        raise InputError(
            f"network.max_connections = {wanted:,} leaves no room beyond the {members:,} members, "
            "so none could reconnect. Raise it, or leave it out."
        )
    files = _allow_open_files(wanted + RESERVED_FILES)
    if files - RESERVED_FILES <= members:
        raise RunError(
            f"{members:,} members need over {members + RESERVED_FILES:,} open files, and this "
            f"process may have {files:,}. Raise the limit with `ulimit -n` or LimitNOFILE."
        )
    return files - RESERVED_FILES


def _allow_open_files(wanted: int) -> int:
    """Raises the limit on open files towards `wanted`, and returns how many may now be open."""
    if sys.platform == "win32":  # it does not count sockets as files
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(OSError, ValueError):  # macOS has a ceiling below its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        return allowed
    return soft
