"""The queue on disk: a file for each plan that was submitted, rewritten whole at each change."""

import json
import logging
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock, Timeout
from pydantic import Field

from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.protocol.cover import Cover
from robfed_common.settings.files import validate
from robfed_server.run.folder import read_json

log = logging.getLogger("robfed")

QUEUE_FOLDER = "queue"

State = Literal["queued", "running", "finished", "failed", "cancelled"]


class Job(Cover):
    """A submitted plan, and what has become of it.

    `plan` is None for the kits' own. `starts` counts the times that it was begun and the
    coordinator did not stop cleanly. `missed_by` names the members that lack its final model, and
    `excluded` those that refused or were left out. `proposal` is what the sites were offered.
    """

    format: Literal[1] = 1
    number: int
    run: str
    folder: Annotated[str, Field(pattern=r"^[0-9a-z-]+$")]
    submitted: str
    plan: dict[str, Any] | None
    state: State = "queued"
    error: str = ""
    starts: int = 0
    proposal: str = ""
    missed_by: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()

    @property
    def is_pending(self) -> bool:
        return self.state in ("queued", "running")


class Jobs:
    """The jobs of the coordinator whose runs are in `out`. A change is on disk before it shows.

    A file that cannot be read is set aside, and never changed. `unreadable` says why, by number.
    """

    def __init__(self, out: Path) -> None:
        self.out, self._lock = out, threading.Lock()
        self.unreadable: dict[int, str] = {}
        self._jobs: dict[int, Job] = {}
        for path in sorted((out / QUEUE_FOLDER).glob("[!.]*.json"), key=_number):
            try:
                self._jobs[_number(path)] = _read(path)
            except InputError as error:
                reason = f"{error} Mend it, and start the coordinator again."
                log.warning("A job is set aside. %s", reason)
                if path.name == _name(_number(path)):
                    self.unreadable[_number(path)] = reason
        # A new job must not take the number, and with it the folder, of one whose file is lost.
        folders = (file.parent for file in out.glob("[0-9]*/run.json"))
        self._last = max([0, *self._jobs, *self.unreadable, *map(_number, folders)])

    def __iter__(self) -> Iterator[Job]:
        """Iterates over the jobs in the order of their submission."""
        return iter(list(self._jobs.values()))

    def __getitem__(self, number: int) -> Job:
        if number in self.unreadable:
            raise InputError(f"run {number} is set aside. {self.unreadable[number]}")
        if number not in self._jobs:
            raise InputError(f"there is no run {number}; `robfed queue list` shows them")
        return self._jobs[number]

    def add(self, plan: dict[str, Any] | None, cover: Cover) -> Job:
        with self._lock:
            self._last = number = self._last + 1
            words = re.findall(r"[0-9a-z]+", (cover.title or "").lower()[:40])
            job = Job(
                number=number,
                run=secrets.token_hex(8),
                folder="-".join([f"{number:04}", *words]),
                submitted=datetime.now(UTC).isoformat(timespec="seconds"),
                plan=plan,
                title=cover.title,
                purpose=cover.purpose,
                requester=cover.requester,
            )
            return self._save(job)

    def update(self, number: int, **changes: object) -> Job:
        with self._lock:
            return self._save(self[number].model_copy(update=changes))

    def _save(self, job: Job) -> Job:
        text = json.dumps(job.model_dump(mode="json"), indent=2)
        write_text(self.out / QUEUE_FOLDER / _name(job.number), text)
        self._jobs[job.number] = job
        return job


def _name(number: int) -> str:
    return f"{number:04}.json"


def _number(path: Path) -> int:
    """Returns the number with which the name of a job's file or folder starts, or 0."""
    digits = re.match(r"([0-9]{4,9})(\.json$|-[a-z0-9-]*$|$)", path.name)
    return int(digits[1]) if digits else 0


def _read(path: Path) -> Job:
    job = validate(Job, read_json(path), origin=str(path), folder=None)
    if path.name != _name(job.number):
        raise InputError(f"{path} holds run {job.number}, whose file is {_name(job.number)}.")
    return job


@contextmanager
def opened(out: Path) -> Iterator[Jobs]:
    """Opens or creates the queue in `out`, and holds it against other processes."""
    if (out / "run.json").exists():
        raise InputError(f"{out} is one run's folder. Give --out a folder for the queue's runs.")
    (out / QUEUE_FOLDER).mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(out / QUEUE_FOLDER / ".lock", blocking=False).acquire()
    except Timeout as error:
        raise InputError(f"Another robfed process is using {out}.") from error
    with lock:
        yield Jobs(out)
