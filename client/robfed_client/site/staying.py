"""`robfed join --stay`: one site, for one plan after another.

It answers each offer by taking part or by refusing. No plan, and no failed run, ends its stay.
"""

import asyncio
import importlib
import logging
import os
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from robfed_client.connection import Connection, FrameCache, report_obstacle
from robfed_client.kit import ClientKit, read_settings
from robfed_client.privacy import approval
from robfed_client.privacy.account import Account
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.selections import SELECTIONS_FOLDER, Nearness, nearness
from robfed_client.runtime import state_folder
from robfed_client.settings import ClientSettings
from robfed_client.site import history, joining
from robfed_client.site.folders import (
    ACCOUNT_FILE,
    keep_to_account,
    own_policy,
    prepare_folder,
    refuse_links,
)
from robfed_client.site.listing import offered_columns
from robfed_client.site.offers import POLL_SECONDS, OfferLine
from robfed_client.site.proposal import analysis_of, cover_of, plan_code, propose, under_plan
from robfed_client.site.results import REPORT_FILE, OnReport
from robfed_client.site.review import Review
from robfed_client.site.steward import Steward
from robfed_common.errors import InputError, ToldError, explain
from robfed_common.files.storage import append_line, write_text
from robfed_common.protocol.cover import Cover
from robfed_common.protocol.messages import PlanOffer
from robfed_common.saved_model.model_file import MODEL_FILE
from robfed_common.settings.plugins import reload_files
from robfed_common.text import printable
from robfed_common.wire.addresses import checked_address
from robfed_common.wire.identity import Identity
from robfed_common.wire.loop import new_event_loop
from robfed_common.wire.v1 import federation_pb2 as pb

log = logging.getLogger("robfed")

RUNS_FOLDER, PLAN_FILE = "runs", "plan.json"

KNOWN_OFFERS = 32  # more than a coordinator holds out to one site at a time
LATEST_REPORTS = 4

_Stamps = dict[Path, tuple[int, ...]]

_UNAPPROVED = "plans", "its operator has not approved this plan"
# A study goes on without a site that declines a plan as such, but not with this one.
_TOO_NEAR = "overlap", "its operator has not approved rows so near those of an earlier run"
_UNUSABLE = "data", "it cannot use its rows under this plan, and its own log says why"


class StayingSite:
    """A site that takes part in one plan after another.

    The policy and the rows are read afresh for each run. `out` gets a folder for each run. The
    `steward` decides on a plan that the policy does not cover.
    """

    def __init__(
        self,
        home: Path,
        out: Path,
        *,
        data: Path | None = None,
        validation: Path | None = None,
        policy: Path | None = None,
        factory: str | None = None,
        coordinator: str | None = None,
        threads: int = 1,
        steward: Steward | None = None,
        on_report: OnReport | None = None,
    ) -> None:
        """Checks the operator's options, so that a slip fails now and not when a plan comes."""
        refuse_links(home, out, (data, validation, policy))
        kit = read_settings(home)
        if kit.attack is not None:
            raise InputError("This kit is set to attack, and a site that stays is honest.")
        if validation is not None and data is None:
            raise InputError("--validation goes with --data.")
        for file in filter(None, (data, validation)):
            if not file.exists():  # a data set may be a folder
                raise InputError(f"There is no file {file}.")
        if factory is not None:
            joining.load_factory({"factory": factory})
        where = checked_address(coordinator or kit.coordinator)
        self._kit = kit.model_copy(update={"coordinator": where})
        self._kit_rows = {} if data else joining.with_kit_rows(home, kit).shards
        self._home, self._out, self._data, self._validation = home, out, data, validation
        self._policy_file, self._factory, self._threads = policy, factory, threads
        self._steward, self._on_report = steward or Steward(), on_report
        self._line: OfferLine | None = None
        self.offer: PlanOffer | None = None  # the one that it is answering
        # The latest offers. One that was refused or failed has the stamps that the files had then.
        self._answered: dict[PlanOffer, _Stamps | None] = {}
        prepare_folder(out)
        limits, _ = self._policy()
        if kit.is_private and limits.account is None:
            keep_to_account(home, out / ACCOUNT_FILE)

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
                self._answered[offer], self.offer = self._stamps(), offer
                try:
                    runner.run(self._unless_stopped(self._answer(offer, identity)))
                except Exception as error:
                    history.note(self._out, offer, "failed", reason=_log_failure(error))
                    log.info("It tries again if its file or its policy changes.")
                self.offer = None

    def pause(self, identity: Identity | None) -> None:
        """Tells the coordinator that this site is paused, until the steward wants that to end."""
        known: list[PlanOffer] = []
        with OfferLine(self._kit, identity, self._steward) as line:
            while not self._steward.wants_stop():
                if offer := line.ask(pb.SITE_STATE_PAUSED, known, self._steward.wants_stop):
                    known = [offer]

    def budget(self) -> tuple[float, float] | None:
        """Returns the ε that the site has spent and its total, or None if it has no budget."""
        policy = approval.with_budget(self._policy()[0], self._kit)
        if policy.epsilon is None:
            return None
        return Account(policy.account or self._out / ACCOUNT_FILE, policy).epsilon(), policy.epsilon

    def admit(self, offer: PlanOffer) -> ClientKit:
        """Returns the kit under the offered plan, with its rows read.

        Raises `RefusedError` unless the plan may run.
        """
        with _refusing("policy", "it cannot read its policy"):
            own, vault = self._policy()
        policy = approval.with_budget(own, self._kit)
        if not offer.plan:  # to join with a kit is to consent to its own plan
            with _refusing("factory", "its operator has not named the kit's code"):
                settings = self._own_plan()
            with _refusing(*_UNUSABLE, tells=True):
                kit = self._read(settings, own, vault)
                if near := self._nearness(offer, kit):
                    self._have_heeded(offer, kit, near.caution(kit.min_count))
                elif policy.ask_first and not self._steward.has_approved(offer.run, ""):
                    self._have_approved(offer, Review(offer.run, "", kit, self._out, None, Cover()))
            return kit
        with _refusing("format", "it cannot read this plan, and may need a newer robfed"):
            settings = under_plan(self._kit, offer.plan, self._factory)
        approval.check_names(policy, self._kit, settings)
        code = plan_code(offer.plan)
        is_approved = any(
            self._has_approval(offer, policy, each) for each in (code, _heeded(offer))
        )
        if plan_code(analysis_of(offer.plan)) in policy.plans:
            is_approved |= approval.allows_batches(policy, self._kit, settings)
        is_allowed = is_approved or approval.is_covered(policy, self._kit, settings)
        if not is_allowed and approval.has_new_expressions(self._kit, settings):
            # No row is read first. An expression can be made to fail on one value, and the
            # coordinator sees whether, and when, the operator is asked.
            unread, cover = ClientKit(settings, {}, policy), cover_of(offer.plan)
            self._have_approved(offer, Review(offer.run, code, unread, self._out, None, cover))
            is_allowed = True
        # Whether the rows suit a plan says something about them, so only an allowed plan is told.
        with _refusing(*(_UNUSABLE if is_allowed else _UNAPPROVED), tells=is_allowed):
            kit = self._read(settings, own, vault)
            caution = approval.check_rows(self._kit, settings, kit.shards[settings.name])
            if near := self._nearness(offer, kit):
                caution = " ".join(filter(None, (caution, near.caution(kit.min_count))))
            if caution and near is Nearness.BY_LEVELS:
                self._have_heeded(offer, kit, caution)
            elif not is_allowed or (caution and not is_approved):
                review = Review(offer.run, code, kit, self._out, caution, cover_of(offer.plan))
                self._have_approved(
                    offer, review, _TOO_NEAR if is_allowed and near else _UNAPPROVED
                )
        return kit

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
            with _refusing("data", "it cannot read its file or its policy; its own log says why"):
                rows = self._data or self._kit_rows[self._kit.name].train
                kinds, problem = offered_columns(self._kit, self._policy()[0], rows), ""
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
            self._on_report(folder, (self._data, self._validation))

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
            kit = self.admit(offer)
            folder = self._run_folder(offer, kit.settings)
        except _LapsedError:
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
            kit, identity, folder, sent, offer.run, code, _analysis(offer), self._threads
        )
        if has_report:
            self._note_report(folder)
        self._answered[offer] = None
        history.note(self._out, offer, "finished")

    def _folder_of(self, offer: PlanOffer, settings: ClientSettings) -> Path:
        return self._out / RUNS_FOLDER / f"{settings.task.kind}-{_analysis(offer)[:8]}-{offer.run}"

    def _run_folder(self, offer: PlanOffer, settings: ClientSettings) -> Path:
        folder = self._folder_of(offer, settings)
        if folder.is_symlink() or folder.parent.is_symlink():
            raise InputError(f"{folder} is behind a link. Name a folder of your own with --out.")
        # Two codes can be made to start alike. Sharing a folder, their plans would show whether
        # they read the same rows.
        if offer.plan and (folder / PLAN_FILE).exists():
            earlier = (folder / PLAN_FILE).read_bytes().decode()
            if plan_code(analysis_of(earlier)) != _analysis(offer):
                raise RefusedError("plans", "it has run another plan under this run's id")
        prepare_folder(folder)
        write_text(folder / PLAN_FILE, offer.plan or propose(settings))
        return folder

    async def _refuse(self, offer: PlanOffer, identity: Identity | None, gate: Gate) -> None:
        """Tells the coordinator of a refusal, unless the operator mends its cause first."""
        assert gate.refusal is not None
        if gate.refusal.key == "data" and any(self._out.glob(f"{RUNS_FOLDER}/*-{offer.run}")):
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
        return offer in self._answered and self._answered[offer] in (None, self._stamps())

    def _stamps(self) -> _Stamps:
        stamps: _Stamps = {}
        for path in filter(None, (self._policy_file, self._data, self._validation)):
            with suppress(OSError):
                status = path.stat()
                stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
        return stamps

    def _policy(self) -> tuple[Policy, Path]:
        """Returns the policy as it is now, and the one folder of the site's secret for all runs."""
        if self._policy_file is None:
            return Policy(), self._out
        policy, vault = own_policy(self._policy_file, self._kit.name, self._data)
        return policy, vault or self._out

    def _own_plan(self) -> ClientSettings:
        if self._kit.task.code is None:
            return self._kit
        task = joining.consented_task(self._kit.task, self._factory)
        return self._kit.model_copy(update={"task": task})

    def _read(self, settings: ClientSettings, policy: Policy, vault: Path) -> ClientKit:
        if self._data is None:
            own = self._kit_rows[settings.name]
            lacks_part = settings.task.validation_share and own.validation is None
            if settings.data != self._kit.data or lacks_part:
                raise ToldError(
                    "The kit's rows were read for another plan. Name a file with --data.",
                    "it has only the rows in its kit, which were read for another plan",
                )
            kit = ClientKit(settings, self._kit_rows)
        elif not self._data.exists():
            raise ToldError(f"There is no file {self._data}.", "its file is missing")
        else:
            kit = ClientKit.with_files(settings, self._data, self._validation, policy)
        policy = approval.with_budget(policy, self._kit)
        kit = replace(kit, policy=policy, vault=vault, home=self._home)
        joining.explain_columns(kit)
        kit.runtime(self._out)  # the policy refuses here, ahead of any prompt or folder
        return kit

    def _nearness(self, offer: PlanOffer, kit: ClientKit) -> Nearness:
        """Returns how near the rows are to an earlier run's, if an operator could allow that."""
        sets, folder = kit.row_sets(), (kit.vault or self._out) / SELECTIONS_FOLDER
        found = nearness(folder, sets, kit.min_count) if sets else Nearness.NONE
        if found and state_folder(self._folder_of(offer, kit.settings), offer.run).exists():
            cause = "its rows are not those with which it began this run"
            raise ToldError(f"Put the earlier file back: {cause}.", cause)
        return Nearness.NONE if found is Nearness.BY_SELECTION else found  # `take_part` refuses it

    def _has_approval(self, offer: PlanOffer, policy: Policy, code: str) -> bool:
        return code in policy.plans or self._steward.has_approved(offer.run, code)

    def _have_heeded(self, offer: PlanOffer, kit: ClientKit, caution: str) -> None:
        """Asks the operator about a risk that an earlier approval of the plan could not know of."""
        if not self._has_approval(offer, kit.policy, code := _heeded(offer)):
            review = Review(offer.run, code, kit, self._out, caution, cover_of(offer.plan))
            self._have_approved(offer, review, _TOO_NEAR)

    def _have_approved(
        self, offer: PlanOffer, review: Review, refusal: tuple[str, str] = _UNAPPROVED
    ) -> None:
        """Asks the operator, and raises that `refusal` unless they approve."""
        key, reason = refusal
        reason += f"; the code for that is {review.code}" if review.code else ""
        if offer.has_ended and not any(self._out.glob(f"{RUNS_FOLDER}/*-{offer.run}")):
            raise RefusedError(key, reason)  # it went ahead without this site
        line = None if offer.has_ended else self._line
        with line.awaiting_approval(offer) if line else nullcontext(lambda: False) as is_withdrawn:
            is_approved = self._steward.decide(review, is_withdrawn)
        if is_approved is None:
            raise _LapsedError(key, reason)
        history.note(self._out, offer, "approved" if is_approved else "declined")
        if not is_approved:
            raise RefusedError(key, reason)


class _LapsedError(RefusedError):
    """An error raised when a plan is withdrawn, or the site stopped, before a decision."""


def _analysis(offer: PlanOffer) -> str:
    return plan_code(analysis_of(offer.plan)) if offer.plan else "kit"


def _heeded(offer: PlanOffer) -> str:
    """Returns the code that approves a plan in spite of a caution about an earlier run."""
    return f"{plan_code(offer.plan) if offer.plan else 'kit'}-despite-overlap"


@contextmanager
def _refusing(key: str, reason: str, *, tells: bool = False) -> Iterator[None]:
    """Turns any failure into a refusal with this key and reason.

    The cause of a failure can quote the site's cells, so it goes only to the site's own log.
    With `tells`, a cause that is known to quote none takes the place of the reason.
    """
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        _log_failure(error)
        cause = error.cause if tells and isinstance(error, ToldError) else reason
        raise RefusedError(key, cause) from error


def _log_failure(error: Exception) -> str:
    """Logs a failure and returns its text, made printable since it may quote the plan."""
    failure = explain(error) or f"Unexpected {type(error).__name__}: {error}"
    log.info("%s", text := printable(str(failure), 2000))
    return text


def _note_hello(sent: Path, run: str, code: str) -> None:
    """Appends a line to `sent.jsonl` that marks the start of this run's lines."""
    _note_sent(sent, {"request": "PlanOffer", "reply": "Hello", "run": run, "plan": code or None})


def _note_sent(sent: Path, entry: Mapping[str, object]) -> None:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    append_line(sent, {"format": 1, "time": time, "exchange": 0, **entry})
