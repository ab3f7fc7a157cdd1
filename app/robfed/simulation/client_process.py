"""A client process of a local run: `python -m robfed.simulation.client_process OUT BUNDLE`.

A kit with no rows of its own colludes with the kit before it. The process ends when its standard
input does, so it cannot outlive the launcher, however that dies. With no arguments, it is the
fork server.
"""

import asyncio
import gc
import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from robfed.simulation import fork_server
from robfed.simulation.bundle import read_bundle
from robfed_client.connection import Connection, FrameCache
from robfed_client.privacy.policy import RefusedError
from robfed_common.errors import CLIENT_FAILED, InputError, SimulatedCrashError, explain
from robfed_common.wire import loop
from robfed_common.wire.allocator import recycle_memory

# Thousands of handshakes at once would share the cores so thinly that all timed out.
DIALS_AT_ONCE = 8


async def attend(connection: Connection) -> None:
    """Runs one connection, and ignores a refusal.

    A refusal ends only its own connection, and the coordinator has already reported it.
    """
    with suppress(RefusedError):
        await connection.run()


async def run(out: Path, bundle: Path) -> None:
    """Connects every client in the bundle, and returns when all of them have ended."""
    frames, turns, connections = FrameCache(), asyncio.Semaphore(DIALS_AT_ONCE), []
    for kit, identity in read_bundle(bundle):
        if kit.shards:
            runtime = kit.runtime(out / kit.settings.name)
        gate = kit.gate(out / kit.settings.name, identity, runtime)
        connections.append(Connection(kit.settings, identity, gate, frames, turns=turns))
    gc.freeze()
    await asyncio.gather(*map(attend, connections))


def follow_launcher() -> None:
    """Starts a thread that ends this process when the launcher closes standard input.

    The thread reads a duplicate of the descriptor, because on Windows no library can load while a
    thread reads standard input itself.
    """
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    try:
        recycle_memory()
        arguments = sys.argv[1:] or fork_server.serve()
        follow_launcher()
        loop.run(run(*map(Path, arguments)))
    except (Exception, SystemExit) as error:
        failure = explain(error)
        print(failure or traceback.format_exc(), file=sys.stderr)
        has_own_status = isinstance(failure, InputError | SimulatedCrashError)
        sys.exit(failure.exit_status if failure and has_own_status else CLIENT_FAILED)
