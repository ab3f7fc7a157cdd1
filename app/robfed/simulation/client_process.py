"""A client process of a local run. A kit with no rows of its own colludes with the one before."""

import asyncio
import gc
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from robfed.processes.scheduling import yield_on_waking
from robfed.simulation.bundle import read_bundle
from robfed_client.connection import Connection, FrameCache
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import RefusedError
from robfed_common.errors import CLIENT_FAILED, InputError, SimulatedCrashError, explain
from robfed_common.settings.plugins import load_function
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
        if kit.settings.algorithm:  # the launcher's own operator has named it
            load_function(kit.settings.algorithm)
        try:
            if kit.shards:
                runtime = kit.runtime(out / kit.settings.name)
            gate = kit.gate(out / kit.settings.name, identity, runtime)
        except RefusedError as refusal:
            gate = Gate(None, refusal)
        connections.append(Connection(kit.settings, identity, gate, frames, turns=turns))
    gc.freeze()
    await asyncio.gather(*map(attend, connections))


def main(out: str, bundle: str) -> int:
    """Runs the clients in the bundle, and returns a status that says how they ended."""
    try:
        recycle_memory()
        yield_on_waking()
        loop.run(run(Path(out), Path(bundle)))
    except (Exception, SystemExit) as error:
        failure = explain(error)
        print(failure or traceback.format_exc(), file=sys.stderr)
        has_own_status = isinstance(failure, InputError | SimulatedCrashError)
        return failure.exit_status if failure and has_own_status else CLIENT_FAILED
    return 0
