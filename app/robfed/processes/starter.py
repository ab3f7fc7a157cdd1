"""Starts worker processes, none of which outlives this process, however that dies.

`multiprocessing` would import the caller's main module in each worker, so that every script that
calls `robfed.run` would need a `__main__` guard. It also refuses to start from a Dask worker.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

# Workers run apart from the terminal, so that Ctrl-C reaches only this process, which ends them.
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

# Workers share the cores already; BLAS threads on top of that make each exchange far slower.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)

# If this process has imported these modules, the workers are likely to need them too.
_SLOW_IMPORTS = ("robfed.torch.problem",)

_SERVER_ENDED = "the process that starts the workers has ended, perhaps for lack of memory"


class WorkerEndedError(Exception):
    """An error raised when a worker ends in the middle of a call."""

    def __init__(self, status: int) -> None:
        super().__init__(f"Its process ended with status {status}, perhaps for lack of memory.")
        self.status = status


class Worker:
    """One worker process. It ends when `calls` is closed, as it is when the context ends."""

    def __init__(self, calls: int, replies: int) -> None:
        self.calls, self._replies = os.fdopen(calls, "wb", buffering=0), os.fdopen(replies, "rb")
        self.process: subprocess.Popen[bytes] | None = None  # None if it was forked

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.calls.close()
        self._replies.close()

    def call(self, *arguments: object) -> Any:
        """Calls the worker's function. Its arguments and its result travel as JSON."""
        with suppress(OSError, ValueError):  # a dead or closed worker is noticed below
            self.calls.write(json.dumps(arguments).encode() + b"\n")
        match json.loads(self._replies.readline() or "null"):
            case {"result": result}:
                return result
            case {"status": status}:
                raise WorkerEndedError(status)
        raise WorkerEndedError(self.process.wait() if self.process else -1)


class Starter:
    """A context manager that starts workers, each of which calls `function` of `module` on request.

    On Linux they are forked from one server, so that the module is imported once. Elsewhere, system
    libraries do not survive a fork. With `grace`, a worker that has to end gets a
    `KeyboardInterrupt`, and that many seconds in which to save its work.
    """

    def __init__(self, module: str, function: str, grace: float = 0) -> None:
        self._arguments, self._grace = [module, function, str(grace)], grace
        self._workers: list[Worker] = []
        self._lock, self._is_closed = threading.Lock(), False
        self._server: subprocess.Popen[bytes] | None = None
        if sys.platform == "linux":
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._server = self._python("--fork", stdin=theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, log: Path | None = None) -> Worker:
        """Starts a worker, which prints to `log` or to standard error. Any thread may call it."""
        with self._lock, ExitStack() as theirs:
            if self._is_closed:
                raise WorkerEndedError(0)
            output = theirs.enter_context(log.open("wb")).fileno() if log else 2
            (stdin, calls), (replies, stdout) = os.pipe(), os.pipe()
            theirs.callback(os.close, stdin)
            theirs.callback(os.close, stdout)
            self._workers.append(worker := Worker(calls, replies))
            if self._server:
                self._fork(self._server, [stdin, stdout, output])
            else:
                worker.process = self._python(stdin=stdin, stdout=stdout, stderr=output)
            return worker

    def close(self) -> None:
        """Ends all the workers, even frozen ones, and starts no more."""
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.calls.close()
        for process in filter(None, (worker.process for worker in self._workers)):
            with suppress(subprocess.TimeoutExpired):
                process.wait(self._grace)
            process.kill()
            process.wait()
        if self._server:
            self._control.close()
            if not self._workers:  # it may still be importing
                self._server.kill()
            self._server.wait()

    def _fork(self, server: "subprocess.Popen[bytes]", streams: list[int]) -> None:
        import resource  # Windows has none

        files = resource.RLIMIT_NOFILE  # the listener may have raised it since the server began
        resource.prlimit(server.pid, files, resource.getrlimit(files))
        modules = [name for name in _SLOW_IMPORTS if name in sys.modules]
        try:
            socket.send_fds(self._control, [json.dumps(modules).encode()], streams)
        except ConnectionError as error:
            raise OSError(error.errno, _SERVER_ENDED) from error

    def _python(self, *options: str, **streams: Any) -> "subprocess.Popen[bytes]":
        path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        environment = os.environ | _ONE_THREAD | {"PYTHONPATH": path}
        command = [
            sys.executable,
            "-P",
            "-m",
            "robfed.processes.worker",
            *self._arguments,
            *options,
        ]
        return subprocess.Popen(command, env=environment, **streams, **_APART)
