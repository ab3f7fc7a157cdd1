"""A worker process: `python -m robfed.processes.worker MODULE FUNCTION GRACE [--fork]`.

It reads calls from standard input, and writes replies to standard output, one line of JSON each.
It ends when its input does, so it cannot outlive its parent.
"""

import importlib
import json
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

POLL_SECONDS = 0.1


def answer_calls(function: Callable[..., object], grace: float) -> None:
    # On Windows, no library can load while a thread reads standard input itself.
    lines, replies = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the function prints is no reply
    calls = queue.SimpleQueue[Any]()

    def listen() -> None:
        for line in lines:
            calls.put(json.loads(line))
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace)
        os._exit(1)

    with suppress(KeyboardInterrupt, BrokenPipeError):
        signal.signal(signal.SIGTERM, signal.default_int_handler if grace else signal.SIG_DFL)
        threading.Thread(target=listen, daemon=True).start()
        while True:
            result = function(*calls.get())
            sys.stdout.flush()
            print(json.dumps({"result": result}), file=replies, flush=True)
    os._exit(0)


def fork_workers(grace: float) -> None:
    """Forks a worker for each message on standard input, and returns only in those workers.

    A message holds modules to import first, and the worker's three standard streams. When the
    input ends, the workers are killed.
    """
    control, replies = socket.socket(fileno=os.dup(0)), dict[int, int]()
    while True:
        _report_exits(replies)
        if not select.select([control], [], [], POLL_SECONDS)[0]:
            continue
        message, streams, *_ = socket.recv_fds(control, 2**16, 3)
        if not message:
            break
        for module in json.loads(message):
            importlib.import_module(module)
        if pid := os.fork():
            replies[pid] = streams.pop(1)
            for stream in streams:
                os.close(stream)
            continue
        for standard, stream in enumerate(streams):
            os.dup2(stream, standard)
        for descriptor in (control.detach(), *streams, *replies.values()):
            os.close(descriptor)
        # Reseed, or plug-ins that use NumPy's global state would all draw the same numbers.
        if random := sys.modules.get("numpy.random"):
            random.seed()
        return
    deadline = time.monotonic() + grace
    while replies and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS / 10)
        _report_exits(replies)
    for pid in replies:
        os.kill(pid, signal.SIGKILL)
    for pid in replies:
        os.waitpid(pid, 0)
    os._exit(0)


def _report_exits(replies: dict[int, int]) -> None:
    while replies and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with suppress(OSError), os.fdopen(replies.pop(ended[0]), "w") as stream:
            print(json.dumps({"status": os.waitstatus_to_exitcode(ended[1])}), file=stream)


if __name__ == "__main__":
    module, name, seconds, *options = sys.argv[1:]
    function = getattr(importlib.import_module(module), name)
    if "--fork" in options:
        fork_workers(float(seconds))
    answer_calls(function, float(seconds))
