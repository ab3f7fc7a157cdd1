"""What a Dask worker does for one run.

The run gets a process of its own. A worker's threads would share plug-ins' globals, BLAS's thread
limit and the processor clock, and none could be stopped or could run out of memory alone.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from robfed.research.cluster.archives import contents, pack, unpack
from robfed_common.errors import RunError

SETTINGS, RUNS, ERROR = "settings.json", "runs", "error.json"

_PACKAGES = ("robfed", "robfed_client", "robfed_common", "robfed_server")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@cache
def code_digest() -> str:
    """Returns a hash of robfed's source.

    Two checkouts can have one version number and give different tables.
    """
    sources = (sorted(Path(str(files(package))).rglob("*.py")) for package in _PACKAGES)
    return hashlib.sha256(b"".join(p.read_bytes() for each in sources for p in each)).hexdigest()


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
        (scratch / SETTINGS).write_text(settings)
        path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "robfed.research.cluster.child", scratch, name],
            stdin=subprocess.PIPE,
            cwd=scratch,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": path},
            start_new_session=True,  # Ctrl-C at a worker loses the worker, and fails no run
        ) as process:
            # Dask cannot stop a task that has begun. It only marks it.
            while process.poll() is None and state.state != "cancelled":
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=0.5)
        if process.returncode == -signal.SIGTERM:  # as when a batch system takes the machine back
            raise Reschedule
        if process.returncode or not (scratch / ERROR).exists():
            return (
                f"Its process on {worker.address} ended with status {process.returncode}, "
                "perhaps for lack of memory."
            ), None
        error, folder = json.loads((scratch / ERROR).read_bytes()), scratch / RUNS / name
        if not folder.exists():
            return error, None
        return error, pack({str(path.relative_to(folder)): path for path in contents(folder)})
