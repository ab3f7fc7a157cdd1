"""What a Dask worker does for one run.

The run gets a process of its own. A worker's threads would share plug-ins' globals, BLAS's thread
limit and the processor clock, and none could be stopped or could run out of memory alone.
"""

import signal
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from tempfile import TemporaryDirectory

from robfed.processes.starter import Starter, WorkerEndedError
from robfed.research.cluster.archives import contents, pack, unpack
from robfed.research.own_code import code_digest
from robfed_common.errors import RunError

RUNS = "runs"


def run(name: str, settings: str, inputs: bytes, code: str) -> tuple[str | None, bytes | None]:
    """Makes one run in a child process, and returns its error and its packed folder.

    The error is None if nothing went wrong. The folder is None if the run did not begin.
    """
    from distributed import Reschedule, get_worker

    worker = get_worker()
    if code != code_digest():
        raise RunError(f"The worker {worker.address} has another robfed. Install this one there.")
    state = worker.state.tasks[worker.get_current_task()]
    with TemporaryDirectory(dir=worker.local_directory) as made:
        scratch = Path(made).resolve()
        unpack(inputs, scratch)
        with (
            ThreadPoolExecutor(1) as pool,
            Starter("robfed.research.cluster.child", "main") as starter,
        ):
            outcome = pool.submit(starter.start().call, str(scratch), name, settings)
            # Dask cannot stop a task that has begun. It only marks it.
            while not outcome.done() and state.state != "cancelled":
                wait([outcome], timeout=0.5)
        try:
            error, folder = outcome.result(), scratch / RUNS / name
        except WorkerEndedError as ending:
            if ending.status == -signal.SIGTERM:  # as when a batch system takes the machine back
                raise Reschedule from None
            return (
                f"Its process on {worker.address} ended with status {ending.status}, "
                "perhaps for lack of memory."
            ), None
        if not folder.exists():
            return error, None
        return error, pack({str(path.relative_to(folder)): path for path in contents(folder)})
