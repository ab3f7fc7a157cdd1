"""Jobs done in order, on one background thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

MAX_BACKLOG = 4  # each job holds on to a model


class BackgroundWriter:
    """A thread that runs jobs in order.

    Once a job has failed it runs no more, so that no checkpoint gets ahead of the logs.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._jobs: deque[Future[None]] = deque()

    def submit(self, job: Callable[[], None]) -> None:
        """Queues a job, and raises whatever an earlier job raised."""
        while self._jobs and (self._jobs[0].done() or len(self._jobs) >= MAX_BACKLOG):
            self._jobs.popleft().result()
        self._jobs.append(self._worker.submit(self._do, job))

    def drain(self) -> None:
        """Waits for all queued jobs, and raises whatever one of them raised."""
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._worker.shutdown()

    def _do(self, job: Callable[[], None]) -> None:
        if self.has_failed:
            return
        try:
            job()
        except BaseException:
            self.has_failed = True
            raise
