"""Processes that take one job after another, and never outlive the process that started them."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Job = TypeVar("Job")

GRACE_SECONDS = 10  # to save a checkpoint


def map_unordered(
    work: Callable[[Job], str | None], jobs: Iterable[Job], processes: int
) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job with what went wrong, or None. A process that dies fails only its own job.

    Closing the generator interrupts the jobs in progress.
    """
    waiting = deque(jobs)
    idle: list[_Worker] = []
    busy: dict[Any, tuple[_Worker, Job]] = {}
    started: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                if not idle:
                    started.append(_Worker(work))
                    idle.append(started[-1])
                worker, job = idle.pop(), waiting.popleft()
                busy[worker.pipe] = worker, job
                with suppress(OSError):  # a dead process is noticed below
                    worker.pipe.send(job)
            for pipe in wait(list(busy)):
                worker, job = busy.pop(pipe)
                try:
                    error = worker.pipe.recv()
                    idle.append(worker)
                except (EOFError, OSError):
                    error = worker.cause_of_death()
                yield job, error
    finally:
        for worker in started:
            worker.process.terminate()
        for worker in started:
            worker.process.join(GRACE_SECONDS)
            worker.process.kill()
            worker.process.join()
            worker.pipe.close()


class _Worker:
    def __init__(self, work: Callable[[Any], str | None]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, theirs), daemon=True)
        # Ctrl-C reaches the whole terminal. Ignoring it is inherited, so only the parent hears it.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()

    def cause_of_death(self) -> str:
        self.process.join()
        return f"Its process ended with status {self.process.exitcode}, perhaps for lack of memory."


def _serve(work: Callable[[Any], str | None], pipe: "Connection[Any, Any]") -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # for later imports
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        while True:
            pipe.send(work(pipe.recv()))
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
