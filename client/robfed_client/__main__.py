"""A client process of a local run: `python -m robfed_client OUT KIT...`.

A kit with no rows of its own colludes with the kit before it. The process ends when its standard
input does, so it cannot outlive the launcher, however that dies.
"""

import asyncio
import gc
import os
import sys
import threading
from pathlib import Path

import uvloop

from robfed_client.connection import Connection, FrameCache
from robfed_client.kit import ROWS_FOLDER, ClientKit, read_settings
from robfed_common.errors import RobfedError
from robfed_common.wire.allocator import recycle_memory
from robfed_common.wire.channel import Identity


async def run(out: Path, kits: list[Path]) -> None:
    frames, connections = FrameCache(), []
    for kit in kits:
        settings = read_settings(kit)
        if (kit / ROWS_FOLDER).exists():
            runtime = ClientKit.load(kit, settings).runtime(out / settings.name)
        connections.append(Connection(settings, Identity.load(kit), runtime, frames))
    gc.freeze()
    await asyncio.gather(*(connection.run() for connection in connections))


def follow_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        recycle_memory()
        threading.Thread(target=follow_launcher, daemon=True).start()
        uvloop.run(run(Path(sys.argv[1]), [Path(kit) for kit in sys.argv[2:]]))
    except RobfedError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
