"""Makes runs in worker processes, each of which takes one job after another."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from robfed.processes.starter import Starter, Worker, WorkerEndedError
from robfed.research.one_run import Job, run_one

GRACE_SECONDS = 10  # to save a checkpoint


def map_unordered(
    jobs: Iterable[Job], processes: int
) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job with what went wrong, or None. A process that dies fails only its own job.

    Closing the generator interrupts the jobs in progress.
    """
    idle = deque[Worker]()

    def work(job: Job) -> tuple[Job, str | None]:
        folder, config = job
        try:
            worker = idle.pop()
        except IndexError:
            worker = starter.start()
        try:
            error = worker.call(str(folder), config.model_dump(mode="json", exclude_none=True))
        except WorkerEndedError as ending:
            return job, str(ending)
        idle.append(worker)
        return job, error

    with (
        ThreadPoolExecutor(processes) as pool,
        Starter(run_one.__module__, run_one.__name__, GRACE_SECONDS) as starter,
    ):
        pending = {pool.submit(work, job) for job in jobs}
        while pending:  # on Windows, Ctrl-C cannot end a wait that has no limit
            done, pending = wait(pending, timeout=0.5, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
