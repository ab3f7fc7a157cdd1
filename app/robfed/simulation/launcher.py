"""Starts client processes, starts again any that is killed, and leaves none behind."""

import logging
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from robfed.processes.starter import Starter, WorkerEndedError
from robfed_common.errors import CLIENT_FAILED, InputError, RunError, SimulatedCrashError
from robfed_server.transport.grpc_transport import GrpcTransport

# A client is given up once its process has been killed this often in a row, each time while young.
MAX_EARLY_DEATHS = 8
EARLY_SECONDS = 5

# Any other exit status is that of a kill or a crash. Windows has no negative ones to say so.
_DELIBERATE = (InputError.exit_status, SimulatedCrashError.exit_status, CLIENT_FAILED)


class Launcher:
    """A context manager that keeps the client processes running.

    Each of `groups` names the clients that share a process.

    Their bundle is in `kits`, under the first one's name.
    """

    def __init__(
        self,
        starter: Starter,
        kits: Path,
        groups: Sequence[Sequence[str]],
        out: Path,
        transport: GrpcTransport,
    ) -> None:
        self._kits, self._groups, self._out, self._transport = kits, groups, out, transport
        self._starter, self._is_closing = starter, False

    def __enter__(self) -> Self:
        self._supervisors = [
            threading.Thread(target=self._supervise, args=[names], daemon=True)
            for names in self._groups
        ]
        for supervisor in self._supervisors:
            supervisor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._starter.close()
        for supervisor in self._supervisors:
            supervisor.join()

    def _supervise(self, names: Sequence[str]) -> None:
        log = self._kits / f"{names[0]}.log"
        early_deaths = 0
        while early_deaths < MAX_EARLY_DEATHS:
            started = time.monotonic()
            try:
                with self._starter.start(log) as worker:
                    status = worker.call(str(self._out), str(self._kits / names[0]))
            except WorkerEndedError as ending:
                status = ending.status
            except OSError as error:
                if not self._is_closing:
                    self._transport.fail(RunError(f"Cannot start {names[0]}: {error.strerror}."))
                return
            if status in _DELIBERATE or self._is_closing:
                break
            early_deaths = early_deaths + 1 if time.monotonic() - started < EARLY_SECONDS else 0
        if self._is_closing:
            return
        said = log.read_text(errors="replace").strip()[-4000:]
        if status in (InputError.exit_status, CLIENT_FAILED):
            kind = RunError if status == CLIENT_FAILED else InputError
            self._transport.fail(kind(f"{names[0]} stopped: {said}"))
            return
        if status not in _DELIBERATE:
            message = "%s keeps dying, with status %d, perhaps for lack of memory. %s"
            logging.getLogger("robfed").warning(message, names[0], status, said)
        for name in names:
            self._transport.give_up_on(name)
