"""A client process of a local run: `python -m robfed_client OUT KIT...`.

A kit with no rows of its own colludes with the kit before it. The process ends when its standard
input does, so it cannot outlive the launcher, however that dies.
"""

import asyncio
import gc
import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from robfed_client.connection import Connection, FrameCache
from robfed_client.kit import ROWS_FOLDER, ClientKit, read_settings
from robfed_client.privacy.policy import RefusedError
from robfed_common.errors import CLIENT_FAILED, InputError, SimulatedCrashError, explain
from robfed_common.wire import loop
from robfed_common.wire.allocator import recycle_memory
from robfed_common.wire.channel import Identity


async def attend(connection: Connection) -> None:
    """A refusal ends its own connection only, and the coordinator has reported it."""
    with suppress(RefusedError):
        await connection.run()


async def run(out: Path, kits: list[Path]) -> None:
    frames, connections = FrameCache(), []
    for kit in kits:
        settings, identity = read_settings(kit), Identity.load(kit)
        has_rows = (kit / ROWS_FOLDER).exists()
        own = ClientKit.load(kit, settings) if has_rows else ClientKit(settings, {})
        if has_rows:
            runtime = own.runtime(out / settings.name)
        gate = own.gate(out / settings.name, identity, runtime)
        connections.append(Connection(settings, identity, gate, frames))
    gc.freeze()
    await asyncio.gather(*map(attend, connections))


def follow_launcher() -> None:
    """On Windows, no library can load while a thread reads standard input, so that is moved."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    try:
        recycle_memory()
        follow_launcher()
        loop.run(run(Path(sys.argv[1]), [Path(kit) for kit in sys.argv[2:]]))
    except (Exception, SystemExit) as error:
        failure = explain(error)
        print(failure or traceback.format_exc(), file=sys.stderr)
        has_own_status = isinstance(failure, InputError | SimulatedCrashError)
        sys.exit(failure.exit_status if failure and has_own_status else CLIENT_FAILED)
