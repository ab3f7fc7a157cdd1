"""`robfed.connect`: the queue of a coordinator that stays, from any machine that has its kit."""

import json
import logging
import time
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from robfed.config.loading import fresh_folder
from robfed.deployment.console import Console, NoAnswerError
from robfed.results import Result
from robfed_common.errors import InputError, RunError
from robfed_common.settings.files import read_toml
from robfed_common.text import printable
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.column_lists import WAIT_SECONDS

log = logging.getLogger("robfed")

PlanSource = str | PathLike[str] | Mapping[str, Any] | None

# A run is looked at often while it is young, since a small one ends within a second.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 1.0


@dataclass(frozen=True)
class QueuedRun:
    """A submitted plan, as the coordinator last described it.

    `state` is "queued", "running", "finished", "failed" or "cancelled". `detail` says how far it
    is, whom it waits for, or why it failed.
    """

    number: int
    state: str
    detail: str
    title: str
    purpose: str
    requester: str
    submitted: str
    folder: str

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")

    def __str__(self) -> str:
        return printable(
            f"Run {self.number}: {self.state}{self.detail and ', '}{self.detail}", 2000
        )


class RemoteQueue:
    """The queue of a coordinator that was started with `--stay`. Runs go by their numbers."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def __repr__(self) -> str:
        return f"<the queue at {self._console.target}>"

    def run(self, plan: PlanSource = None, *, out: str | PathLike[str] | None = None) -> Result:
        """Submits a plan, waits for it, and fetches its results. Raises `RunError` if it fails.

        An interrupt ends only the wait. The run goes on until it is cancelled.
        """
        _check_empty(out)
        number = self.submit(plan).number
        for run in self.follow(number):
            is_notable = run.state == "finished" and run.detail
            log.log(logging.WARNING if is_notable else logging.INFO, "%s", run)
        if run.state != "finished":
            raise RunError(str(run))
        return self.fetch(number, out=out)

    def submit(self, plan: PlanSource = None) -> QueuedRun:
        """Queues a TOML file or a dict or, with neither, the plan in the kits.

        Raises `InputError` if the kits cannot run it.
        """
        table = read_toml(Path(plan)) if isinstance(plan, str | PathLike) else plan
        text = "" if table is None else json.dumps(dict(table), default=str)
        return self._call("SubmitPlan", pb.Submission(plan=text))

    def runs(self) -> list[QueuedRun]:
        """Returns every run that was ever submitted, the oldest first."""
        return self._list(0)

    def columns(self) -> dict[str, dict[str, str]]:
        """Returns the columns that each site offers, with their kinds.

        A site that gives no list is left out, with a warning that says why.
        """
        offered = {}
        answers = self._console.stream("ListColumns", pb.StatusRequest(), 2 * WAIT_SECONDS)
        for each in map(pb.ColumnList.FromString, answers):
            if each.problem:
                log.warning("%s lists no columns: %s.", each.site, each.problem)
            elif each.site:
                offered[each.site] = {column.name: column.kind for column in each.columns}
        return offered

    def follow(self, number: int) -> Iterator[QueuedRun]:
        """Yields a run whenever it has changed, until it has ended.

        It waits for a coordinator that restarts meanwhile, for up to `network.reconnect_wait`.
        """
        (latest,), began = self._list(_checked(number)), time.monotonic()
        yield latest
        answered_at = began
        while not latest.has_ended:
            time.sleep(min(max((time.monotonic() - began) / 20, SHORTEST_PAUSE), LONGEST_PAUSE))
            try:
                (run,), answered_at = self._list(number), time.monotonic()
            except NoAnswerError:
                if time.monotonic() - answered_at > self._console.network.reconnect_wait:
                    raise
                run = replace(latest, detail="but the coordinator does not answer")
            if run != latest:
                yield (latest := run)

    def cancel(self, number: int) -> QueuedRun:
        """Takes a run out of the queue, or stops it."""
        return self._call("CancelRun", pb.RunNumber(number=_checked(number)))

    def resume(self, number: int) -> QueuedRun:
        """Queues a failed or cancelled run again. It goes on from its checkpoint."""
        return self._call("ResumeRun", pb.RunNumber(number=_checked(number)))

    def fetch(self, number: int, *, out: str | PathLike[str] | None = None) -> Result:
        """Copies the folder of a run that has ended to `out`, or to a new one under `runs/`."""
        _check_empty(out)
        with TemporaryFile() as file:
            request = pb.RunNumber(number=_checked(number))
            for answer in self._console.stream("FetchRun", request, None):
                file.write(pb.Piece.FromString(answer).data)
            folder = fresh_folder(f"run-{number}") if out is None else Path(out)
            with zipfile.ZipFile(file) as archive:
                for entry in archive.infolist():  # a checkpoint stays as private as it was
                    Path(archive.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o755)
        return Result(folder)

    def _list(self, number: int) -> list[QueuedRun]:
        answer = self._console.call("ListRuns", pb.RunNumber(number=number))
        return list(map(_decoded, pb.QueuedRuns.FromString(answer).runs))

    def _call(self, method: str, request: pb.Submission | pb.RunNumber) -> QueuedRun:
        return _decoded(pb.QueuedRun.FromString(self._console.call(method, request)))


def connect(kit: str | PathLike[str], *, coordinator: str | None = None) -> RemoteQueue:
    """Returns the queue of the coordinator whose kit this is. Nothing is dialled until it is used.

    `coordinator` is a HOST:PORT to dial in place of the kit's address.
    """
    console = Console.open(Path(kit), coordinator, insecure=False)
    if console.member is not None:
        raise InputError(f"{kit} is a client's kit, and the queue needs the coordinator's.")
    return RemoteQueue(console)


def _decoded(run: pb.QueuedRun) -> QueuedRun:
    return QueuedRun(**{field.name: getattr(run, field.name) for field in fields(QueuedRun)})


def _checked(number: int) -> int:
    if not (isinstance(number, int) and 0 < number < 2**63):
        raise InputError(f"Runs are numbered from 1, and {number!r:.60} is no such number.")
    return number


def _check_empty(out: str | PathLike[str] | None) -> None:
    if out is not None and (path := Path(out)).exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose another.")
