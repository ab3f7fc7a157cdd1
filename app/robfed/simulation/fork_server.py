"""Forks the client processes of a local run from one that has done their imports. For Linux.

Standard input is a socket. Each message on it holds modules to import first, a client's arguments,
and two descriptors: a socket for its standard input and later its exit status, and its log.
"""

import importlib
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

import numpy as np

POLL_SECONDS = 0.1


def serve() -> list[str]:
    """Forks a client for each message, and returns that client's arguments in the child.

    The server itself never returns. When its input ends, it kills all its clients and exits.
    """
    control, links = socket.socket(fileno=os.dup(0)), dict[int, int]()
    while True:
        _report_exits(links)
        if not select.select([control], [], [], POLL_SECONDS)[0]:
            continue
        message, descriptors, *_ = socket.recv_fds(control, 2**16, 2)
        if not message:
            break
        (link, log), (modules, arguments) = descriptors, json.loads(message)
        for module in modules:
            importlib.import_module(module)
        if pid := os.fork():
            links[pid] = link
            os.close(log)
            continue
        for standard, descriptor in enumerate((link, log, log)):
            os.dup2(descriptor, standard)
        for descriptor in (control.detach(), link, log, *links.values()):
            os.close(descriptor)
        # Reseed, or plug-ins that use NumPy's global state would all draw the same numbers.
        if "numpy.random" in sys.modules:
            np.random.seed()
        return list(arguments)
    for pid in links:
        os.kill(pid, signal.SIGKILL)
    for pid in links:
        os.waitpid(pid, 0)
    os._exit(0)


def _report_exits(links: dict[int, int]) -> None:
    while links and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        link = links.pop(ended[0])
        with suppress(OSError):
            os.write(link, b"%d" % os.waitstatus_to_exitcode(ended[1]))
        os.close(link)
