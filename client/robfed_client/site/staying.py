"""`robfed join --stay`: one site, for one plan after another.

It answers each offer by taking part or by refusing. No plan, and no failed run, ends its stay.
"""

import asyncio
import importlib
import logging
import os
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from robfed_client.connection import Connection, FrameCache, report_obstacle
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import RefusedError
from robfed_client.site import history, joining
from robfed_client.site.admitting import Admission, LapsedError, log_failure, refusing
from robfed_client.site.offers import POLL_SECONDS, OfferLine
from robfed_client.site.proposal import plan_code
from robfed_client.site.results import REPORT_FILE, OnReport
from robfed_client.site.setup import RUNS_FOLDER, SiteSetup, Stamps, analysis_code
from robfed_client.site.steward import Steward
from robfed_common.errors import InputError
from robfed_common.files.storage import append_line, write_text
from robfed_common.protocol.messages import PlanOffer
from robfed_common.saved_model.model_file import MODEL_FILE
from robfed_common.settings.plugins import reload_files
from robfed_common.wire.identity import Identity
from robfed_common.wire.loop import new_event_loop
from robfed_common.wire.v1 import federation_pb2 as pb

log = logging.getLogger("robfed")

KNOWN_OFFERS = 32  # more than a coordinator holds out to one site at a time
LATEST_REPORTS = 4


class StayingSite:
    """A site that takes part in one plan after another."""

    def __init__(
        self,
        setup: SiteSetup,
        *,
        threads: int = 1,
        steward: Steward | None = None,
        on_report: OnReport | None = None,
    ) -> None:
        self.setup, self._kit, self._out, self._threads = setup, setup.kit, setup.out, threads
        self._steward, self._on_report = steward or Steward(), on_report
        self._line: OfferLine | None = None
        self.offer: PlanOffer | None = None  # the one that it is answering
        # The latest offers. One that was refused or failed has the stamps that the files had then.
        self._answered: dict[PlanOffer, Stamps | None] = {}

    def stay(self, identity: Identity | None) -> None:
        """Answers one offer after another.

        It ends when the steward wants it to, or with an error that no later plan would mend, such
        as a revoked kit.
        """
        if self._kit.group and identity is None:
            raise InputError("Secure sums need the kit's certificate. Leave out --insecure.")
        importlib.import_module("robfed_client.reading.dataset")  # so that no plan waits for it
        with (
            OfferLine(self._kit, identity, self._steward) as self._line,
            asyncio.Runner(loop_factory=new_event_loop) as runner,
        ):
            while offer := self._next_offer(self._line):
                self._answered[offer], self.offer = self.setup.stamps(), offer
                try:
                    runner.run(self._unless_stopped(self._answer(offer, identity)))
                except Exception as error:
                    history.note(self._out, offer, "failed", reason=log_failure(error))
                    log.info("It tries again if its file or its policy changes.")
                self.offer = None

    def pause(self, identity: Identity | None) -> None:
        """Tells the coordinator that this site is paused, until the steward wants that to end."""
        known: list[PlanOffer] = []
        with OfferLine(self._kit, identity, self._steward) as line:
            while not self._steward.wants_stop():
                if offer := line.ask(pb.SITE_STATE_PAUSED, known, self._steward.wants_stop):
                    known = [offer]

    def _next_offer(self, line: OfferLine) -> PlanOffer | None:
        """Waits for an offer that is not settled, or returns None if the steward wants a stop.

        After a loss of contact, an offer that was settled counts as new again.
        """
        log.info("%s waits for a plan from %s.", self._kit.name, self._kit.coordinator)
        self._answered = dict(list(self._answered.items())[-KNOWN_OFFERS:])
        has_reports = False
        while not self._steward.wants_stop():
            if not (has_reports or line.problem):
                self._fetch_reports(line)
                has_reports = True
            known = filter(self._is_settled, self._answered)
            offer = line.ask(pb.SITE_STATE_READY, known, self._steward.wants_stop)
            if line.owes_columns:
                self._list_columns(line)
            if line.problem:
                self._answered, has_reports = {}, False
            elif offer and offer.run and not self._is_settled(offer):
                return offer
        return None

    def _list_columns(self, line: OfferLine) -> None:
        """Tells the coordinator which columns this site offers, and logs that it has."""
        try:
            with refusing("data", "it cannot read its file or its policy; its own log says why"):
                kinds, problem = self.setup.offered_columns(), ""
        except RefusedError as refusal:
            kinds, problem = {}, refusal.reason
        entry = {"request": "ListColumns", "reply": "ColumnList", "content": problem or kinds}
        _note_sent(self._out / joining.SENT_FILE, entry)
        line.send_columns(kinds, problem)

    def _fetch_reports(self, line: OfferLine) -> None:
        """Asks for the pooled results of the latest runs that left a model and no report."""
        models = sorted(self._out.glob(f"{RUNS_FOLDER}/*/{MODEL_FILE}"), key=os.path.getmtime)
        for folder in (model.parent for model in models[-LATEST_REPORTS:]):
            run, file = folder.name.rpartition("-")[2], folder / REPORT_FILE
            if not file.exists() and (report := line.report(run)):
                write_text(file, report)
                self._note_report(folder)

    def _note_report(self, folder: Path) -> None:
        if self._on_report:
            self._on_report(folder, (self.setup.data, self.setup.validation))

    async def _unless_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
            if self._steward.wants_stop():
                task.cancel()
        if not task.cancelled():
            task.result()

    async def _answer(self, offer: PlanOffer, identity: Identity | None) -> None:
        code, sent = offer.plan and plan_code(offer.plan), self._out / joining.SENT_FILE
        log.info(
            "Run %s is offered, with %s.", offer.run, f"plan {code}" if code else "the kit's plan"
        )
        try:
            kit = Admission(self.setup, self._steward, self._line).admit(offer)
            folder = self.setup.run_folder(offer, kit.settings)
        except LapsedError:
            log.info("The question of run %s has lapsed.", offer.run)
            return
        except RefusedError as refusal:
            history.note(self._out, offer, "refused", key=refusal.key, reason=refusal.reason)
            log.warning("Run %s: %s It will tell the coordinator so.", offer.run, refusal)
            _note_hello(sent, offer.run, code)
            await self._refuse(offer, identity, Gate(None, refusal, sent_log=sent))
            return
        reload_files()  # so that a factory's globals do not carry over from the last run
        _note_hello(sent, offer.run, code)
        history.note(self._out, offer, "joined", folder=folder.name)
        has_report = await joining.take_part(
            kit, identity, folder, sent, offer.run, code, analysis_code(offer), self._threads
        )
        if has_report:
            self._note_report(folder)
        self._answered[offer] = None
        history.note(self._out, offer, "finished")

    async def _refuse(self, offer: PlanOffer, identity: Identity | None, gate: Gate) -> None:
        """Tells the coordinator of a refusal, unless the operator mends its cause first."""
        assert gate.refusal is not None
        if gate.refusal.key == "data" and self.setup.has_joined(offer.run):
            # Its rows are part of this run already, and a refusal would exclude it for good.
            await report_obstacle(self._kit, identity, offer.run, gate.refusal.reason)
            return
        connection = Connection(self._kit, identity, gate, FrameCache(), run=offer.run)
        telling = asyncio.create_task(connection.run())
        while not telling.done() and self._is_settled(offer):
            await asyncio.wait([telling], timeout=POLL_SECONDS)
        telling.cancel()
        with suppress(RefusedError, asyncio.CancelledError):
            await telling

    def _is_settled(self, offer: PlanOffer) -> bool:
        """Returns whether this offer has been answered, and nothing has changed that bears on it.

        After a run that went well, a new file does not: to come back would tell of the change.
        """
        return offer in self._answered and self._answered[offer] in (None, self.setup.stamps())


def _note_hello(sent: Path, run: str, code: str) -> None:
    """Appends a line to `sent.jsonl` that marks the start of this run's lines."""
    _note_sent(sent, {"request": "PlanOffer", "reply": "Hello", "run": run, "plan": code or None})


def _note_sent(sent: Path, entry: Mapping[str, object]) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    append_line(sent, {"format": 1, "time": time, "exchange": 0, **entry})
