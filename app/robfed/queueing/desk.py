"""The queue at work: it runs one job at a time, and answers for them all."""

import logging
import threading
import traceback
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NoReturn

from robfed.hosting import host, share_report
from robfed.queueing import submissions
from robfed.queueing.jobs import Job, Jobs
from robfed.site_report.contents import report_for_sites
from robfed_common.errors import InputError, RunError, explain
from robfed_common.protocol.messages import PlanOffer
from robfed_common.settings.files import validate
from robfed_common.settings.plugins import reload_files
from robfed_common.text import printable, some_names
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.plan import Plan
from robfed_server.run.defense_seed import claim_served
from robfed_server.run.folder import RunFolder, read_json
from robfed_server.run.handover import final_call, final_statuses
from robfed_server.run.observer import Observer
from robfed_server.transport.grpc_transport import GrpcTransport
from robfed_server.transport.listener import Listener
from robfed_server.transport.presence import AWAITING_APPROVAL, CONNECTED
from robfed_server.transport.session import Session

log = logging.getLogger("robfed")

# A plan that kills the coordinator, as for lack of memory, must not hold the queue up for ever.
MAX_STARTS = 10
# A site is offered this many of the runs that it missed. The rest follow as it fetches those.
MAX_MISSED = 16


class CancelledError(RunError):
    """An error that ends a run which the operator has cancelled."""


class QueueDesk:
    """The `Desk` of a coordinator that stays. One thread calls `work`, and any the rest."""

    def __init__(self, home: Path, jobs: Jobs, listener: Listener) -> None:
        self._home, self._jobs, self._listener = home, jobs, listener
        self._changed = threading.Condition()
        self._transports: dict[int, GrpcTransport | None] = {}  # of the job in hand
        self._missed = {job.run: job.number for job in jobs if job.missed_by}

    def work(self, observers: Sequence[Observer] = ()) -> NoReturn:
        """Runs each job in its turn. Only an interrupt, or a queue it cannot write, ends it."""
        while True:
            job = self._take()
            log.info("Run %d begins, in %s.", job.number, self.folder(job.number))
            try:
                self._end(job, **self._run(job, observers))
            except KeyboardInterrupt:
                self._jobs.update(job.number, starts=0)
                raise
            except Exception as error:
                if not (failure := explain(error)):
                    log.error("Run %d met a bug.\n%s", job.number, traceback.format_exc())
                reason = str(failure or f"{type(error).__name__}: {error}")
                remedy = f"`robfed queue resume KIT {job.number}`"
                self._end(job, state="failed", error=reason.replace("--resume", remedy))

    def submit(self, plan: str) -> pb.QueuedRun:
        table = submissions.parse(plan)
        if not (members := self._listener.members()):
            raise InputError("the federation has no members yet; approve a site's request first")
        kit = submissions.analysis_for(self._home, table).kit
        checked, has_reference = kit.settings.plan, kit.reference is not None
        if problem := checked.infeasibility(len(members), has_reference=has_reference):
            raise InputError(f"the federation has too few members: {problem}")
        with self._changed:
            self._changed.notify_all()
            return self._described(self._jobs.add(table, checked))

    def runs(self, number: int = 0) -> list[pb.QueuedRun]:
        if number:
            return [self._described(self._jobs[number])]
        unreadable = (
            pb.QueuedRun(number=number, state="failed", detail=reason)
            for number, reason in self._jobs.unreadable.items()
        )
        return sorted([*map(self._described, self._jobs), *unreadable], key=lambda run: run.number)

    def cancel(self, number: int) -> pb.QueuedRun:
        with self._changed:
            if not (job := self._jobs[number]).is_pending:
                raise InputError(f"run {number} has ended already")
            job = self._jobs.update(number, state="cancelled")
            if transport := self._transports.get(number):
                transport.fail(CancelledError("cancelled by the operator"))
            return self._described(job)

    def resume(self, number: int) -> pb.QueuedRun:
        with self._changed:
            if (state := self._jobs[number].state) not in ("failed", "cancelled"):
                raise InputError(f"run {number} is {state}, so there is nothing to resume")
            self._changed.wait_for(lambda: number not in self._transports)
            self._changed.notify_all()
            return self._described(self._jobs.update(number, state="queued", error="", starts=0))

    def folder(self, number: int) -> Path:
        return self._jobs.out / self._jobs[number].folder

    def archive(self, number: int, file: IO[bytes]) -> None:
        folder = self.folder(number)
        with self._changed:
            if (job := self._jobs[number]).is_pending:
                raise InputError(f"run {number} is {job.state}; follow it until it ends")
            self._changed.wait_for(lambda: number not in self._transports)
        if not (folder / "summary.json").exists():
            raise InputError(f"run {number} has no results: {job.error or job.state}")
        with zipfile.ZipFile(file, "w") as archive:
            for path in sorted(folder.rglob("[!.]*")):
                archive.write(path, path.relative_to(folder))

    def missed_by(self, member: str) -> list[PlanOffer]:
        jobs = (self._jobs[number] for number in list(self._missed.values()))
        missed = [job for job in jobs if member in job.missed_by][:MAX_MISSED]
        return [PlanOffer(job.run, job.proposal, job.run, has_ended=True) for job in missed]

    def closing(self, run: str, member: str) -> Session | None:
        if any(job.run == run and job.state == "running" for job in self._jobs):
            return None
        job, folder = self._finished(run, member)
        try:
            settings = read_json(folder.path / "run.json")["settings"]
            plan = validate(Plan, settings, origin="run.json", folder=folder.path)
            transport = GrpcTransport(self._listener, plan, folder, job.proposal)
            transport.keep_open(final_call(folder, transport), member)
        except InputError as error:
            log.warning("%s", error)
            raise InputError("the run's results are no longer here") from error
        return transport.session

    def note_fetched(self, run: str, member: str) -> None:
        with self._changed:
            if number := self._missed.get(run):
                left = self._jobs[number].missed_by - {member}
                if not self._jobs.update(number, missed_by=left).missed_by:
                    del self._missed[run]

    def report(self, run: str, member: str) -> str:
        return report_for_sites(self._finished(run, member)[1].path)

    def _finished(self, run: str, member: str) -> tuple[Job, RunFolder]:
        """Returns a finished run whose results this member may have, or says why it may not."""
        if not run:
            raise InputError("the coordinator serves plans from a queue; join with --stay")
        job = next((job for job in self._jobs if job.run == run), None)
        folder = job and RunFolder(self.folder(job.number), run)
        if not (job and folder and folder.is_finished()):
            raise InputError("the run that it came for has stopped without finishing")
        if final_statuses(folder).get(member, "excluded") == "excluded":
            raise InputError("the run that it came for has finished without it")
        return job, folder

    def _take(self) -> Job:
        with self._changed:
            while not (pending := [job for job in self._jobs if job.is_pending]):
                self._changed.wait(0.5)  # on Windows, Ctrl-C cannot end a wait that has no limit
            job = min(pending, key=lambda job: job.state != "running")
            self._transports[job.number] = None
            return self._jobs.update(job.number, state="running", starts=job.starts + 1)

    def _run(self, job: Job, observers: Sequence[Observer]) -> dict[str, object]:
        """Carries a job's run to its end, and returns what to record of that."""
        if job.starts > MAX_STARTS:
            raise RunError(
                f"The coordinator died {MAX_STARTS} times during this run, perhaps for lack of "
                "memory. To try again, use --resume."
            )
        reload_files()  # so that a factory's globals do not carry over from the last run
        kit, proposal, digest = submissions.analysis_for(self._home, job.plan)
        path = self.folder(job.number).absolute()
        with claim_served(path, kit, resume=True, rows=digest, run=job.run) as (folder, kit):
            if not folder.is_finished():
                with GrpcTransport(
                    self._listener, kit.settings.plan, folder, proposal
                ) as transport:
                    self._adopt(job, transport)
                    host(kit, transport, folder, observers)
                    share_report(transport, folder)
            statuses = final_statuses(folder)
            lost = (name for name in self._listener.members() if statuses.get(name) == "lost")
            excluded = frozenset(name for name in statuses if statuses[name] == "excluded")
            return {
                "state": "finished",
                "proposal": proposal,
                "missed_by": frozenset(lost),
                "excluded": excluded,
            }

    def _adopt(self, job: Job, transport: GrpcTransport) -> None:
        """Lets the operator cancel the run, and has it wait for sites that are deciding on it."""
        presence, connections = self._listener.service.presence, transport.session.connections
        connections.is_worth_waiting_for = lambda name: presence(name) == AWAITING_APPROVAL
        with self._changed:
            self._transports[job.number] = transport
            if self._jobs[job.number].state == "cancelled":
                raise CancelledError("cancelled by the operator")

    def _end(self, job: Job, **changes: object) -> None:
        with self._changed:
            if self._jobs[job.number].state == "cancelled" and changes["state"] == "failed":
                changes = {}
            job = self._jobs.update(job.number, **changes)
            if job.missed_by:
                self._missed[job.run] = job.number
            del self._transports[job.number]
            self._changed.notify_all()
        log.info("Run %d: %s. %s", job.number, job.state, printable(job.error, 2000))

    def _described(self, job: Job) -> pb.QueuedRun:
        remarks = [self._progress() if job.state == "running" else job.error]
        if job.excluded:
            remarks.append(f"without {some_names(job.excluded, 5)}, as its report explains")
        if job.missed_by:
            remarks.append(
                f"{some_names(job.missed_by, 5)} will get the results on next connecting"
            )
        detail = "; ".join(filter(None, remarks))
        keys = {"number", "state", "submitted", "folder", *job.cover()}
        return pb.QueuedRun(**job.model_dump(include=keys), detail=detail)

    def _progress(self) -> str:
        status = self._listener.service.status()
        if status.phase == "running":
            return f"round {status.round} of at most {status.rounds}"
        absent = [f"{c.name} ({c.presence})" for c in status.clients if c.presence != CONNECTED]
        return f"waiting for {some_names(absent, 5)}" if absent else "starting"
