"""Two ways to start a client process. Neither lets one outlive this process, however that dies."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

# Clients run apart from the terminal, so that Ctrl-C reaches only the coordinator, which ends them.
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

# Clients share the cores already; BLAS threads on top of that make each exchange far slower.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

# If this process has imported these modules, the clients are likely to need them too.
_SLOW_IMPORTS = ("robfed.torch.problem",)

_SERVER_ENDED = "the process that starts the clients has ended, perhaps for lack of memory"


class Processes(Protocol):
    """A way to start client processes."""

    def run(self, arguments: Sequence[str], log: Path) -> int:
        """Runs one client process to its end, and returns its exit status.

        It is safe to call from many threads.
        """

    def close(self) -> None:
        """Kills all the client processes, and starts no more."""


@contextmanager
def client_processes() -> Iterator[Processes]:
    """Provides a starter of client processes, which forks on Linux and spawns elsewhere.

    On other systems, system libraries do not survive a fork.
    """
    processes: Processes = _Forked() if sys.platform == "linux" else _Spawned()
    with closing(processes):
        yield processes


class _Spawned:
    def __init__(self) -> None:
        self._started: list[subprocess.Popen[bytes]] = []
        self._lock, self._is_closed = threading.Lock(), False

    def run(self, arguments: Sequence[str], log: Path) -> int:
        with self._lock, log.open("wb") as output:
            if self._is_closed:
                return 0
            process = _python(arguments, stdin=subprocess.PIPE, stdout=output, stderr=output)
            self._started.append(process)
        with process:
            return process.wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._started:
                process.kill()


class _Forked:
    """Through `robfed.simulation.fork_server`, so that the imports are paid for once."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._links: set[socket.socket] = set()
        with theirs:
            self._server = _python([], stdin=theirs)

    def run(self, arguments: Sequence[str], log: Path) -> int:
        import resource  # Windows has none

        files = resource.RLIMIT_NOFILE  # the transport may have raised it since the server began
        resource.prlimit(self._server.pid, files, resource.getrlimit(files))
        modules = [name for name in _SLOW_IMPORTS if name in sys.modules]
        message = json.dumps([modules, arguments]).encode()
        ours, theirs = socket.socketpair()
        self._links.add(ours)
        with ours:
            with theirs, log.open("wb") as output:
                descriptors = [theirs.fileno(), output.fileno()]
                try:
                    socket.send_fds(self._control, [message], descriptors)
                except ConnectionError as error:
                    raise OSError(error.errno, _SERVER_ENDED) from error
            return int(ours.recv(16) or -1)

    def close(self) -> None:
        if self._server.returncode is None:
            self._control.shutdown(socket.SHUT_RDWR)
            if not self._links:  # it may still be importing
                self._server.kill()
            self._server.wait()
        self._control.close()
        for link in list(self._links):  # should the server have been killed before its clients
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def _python(arguments: Sequence[str], **streams: Any) -> "subprocess.Popen[bytes]":
    environment = os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-m", "robfed.simulation.client_process", *arguments]
    return subprocess.Popen(command, env=environment, **streams, **_APART)
