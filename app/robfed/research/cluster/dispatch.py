"""The caller's side: sends each run with its files, and brings its folder back."""

import json
import logging
import re
import secrets
import shutil
import sys
import warnings
from collections import deque
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

from robfed.config.whole import Config
from robfed.research.cluster import task
from robfed.research.cluster.archives import pack, unpack
from robfed.research.cluster.inputs import needed, portable
from robfed.research.one_run import Job
from robfed.research.own_code import code_digest
from robfed.simulation import downloads
from robfed_common.errors import InputError, RobfedError, RunError, explain

try:
    import distributed
except ImportError as error:
    raise InputError('--cluster needs the extra "dask": pip install ".[dask]".') from error

log = logging.getLogger("robfed.research")


def map_on_cluster(
    address: str, jobs: Iterable[Job], limit: int | None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job with what went wrong, or None. At most `limit` are out at a time.

    Dask starts a lost worker's runs again elsewhere. Closing the generator cancels the rest.
    """
    waiting = deque(jobs)
    out: dict[str, Job] = {}
    with _connect(address) as client:
        sender, ended = _Sender(client), distributed.as_completed(loop=client.loop)
        while waiting or out:
            while waiting and (limit is None or len(out) < limit):
                job = waiting.popleft()
                try:
                    future = sender.submit(*job)
                except (RobfedError, OSError) as error:  # a file cannot be read here
                    yield job, str(explain(error))
                else:
                    out[future.key] = job
                    ended.add(future)
            if out:
                future = next(ended)
                job = out.pop(future.key)
                yield job, _receive(future, job[0], address)


def _connect(address: str) -> Any:
    if sys.platform == "win32":
        raise InputError("--cluster does not work from Windows.")
    # When it loses its scheduler, Dask's client logs tracebacks. `_receive` says the same in one
    # line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        if not re.search(r"[^:/]:\d+$", address):  # Dask would fill in this machine, or a port
            raise ValueError("it lacks a host or a port")
        client = distributed.Client(address, set_as_default=False)
    except OSError as error:
        raise RunError(f"No Dask scheduler answers at {address}.") from error
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot use --cluster {address!r}: {str(error).rstrip('.')}. "
            "Give a Dask scheduler's address, as in tcp://head:8786."
        ) from error
    if not client.nthreads():
        log.warning("The cluster at %s has no workers yet. Waiting for one.", address)
    return client


class _Sender:
    """A submitter of runs that sends each set of files once, however many runs read it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._sent: dict[tuple[frozenset[Path], str | None], Any] = {}

    def submit(self, folder: Path, config: Config) -> Any:
        table, named = portable(config)
        key = named, config.data.source if config.data.source in downloads.FILES else None
        if key not in self._sent:
            # As a task, the files stay with the scheduler. Scattered, they would die with a worker.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._sent[key] = self._submit("files", bytes, pack(needed(*key)))
        arguments = folder.name, json.dumps(table), self._sent[key], code_digest()
        return self._submit("run", task.run, *arguments)

    def _submit(self, kind: str, *call: Any) -> Any:
        return self._client.submit(*call, key=f"robfed-{kind}-{secrets.token_hex(16)}")


def _receive(future: Any, folder: Path, address: str) -> str | None:
    try:
        error, packed = future.result()
    except distributed.KilledWorker:
        return "Each worker that took it was lost, perhaps for lack of memory."
    except RobfedError:
        raise
    except Exception as failure:  # a run's own errors come as text, so this is the cluster's
        if future.cancelled() or future.client.status != "running":
            raise RunError(
                f"Lost the scheduler at {address}. Finished runs are kept; "
                f"to go on, run the same command with --out {folder.parents[1]}"
            ) from failure
        raise RunError(
            f"The cluster at {address} could not make a run ({type(failure).__name__}: {failure}). "
            "Its scheduler and workers need the same robfed and Dask as this machine."
        ) from failure
    finally:
        future.release()
    if packed is not None:
        draft = folder.parents[1] / ".arriving"  # outside runs/, where only whole folders appear
        shutil.rmtree(draft, ignore_errors=True)
        unpack(packed, draft)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)
    return None if error is None else str(error)
