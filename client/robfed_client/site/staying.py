"""`robfed join --stay`: one site, for one plan after another.

It answers each offer by taking part or by refusing. No plan, and no failed run, ends its stay.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from robfed_client.connection import Connection, FrameCache, report_obstacle
from robfed_client.kit import ClientKit, read_settings
from robfed_client.privacy import approval
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.settings import ClientSettings
from robfed_client.site import joining
from robfed_client.site.folders import (
    ACCOUNT_FILE,
    keep_to_account,
    own_policy,
    prepare_folder,
    refuse_links,
)
from robfed_client.site.offers import POLL_SECONDS, next_offer
from robfed_client.site.proposal import analysis_of, plan_code, propose, under_plan
from robfed_client.site.review import Review, ask_on_terminal
from robfed_common.errors import InputError, ToldError, explain
from robfed_common.files.storage import append_line, write_text
from robfed_common.protocol.messages import PlanOffer
from robfed_common.settings.plugins import reload_files
from robfed_common.text import printable
from robfed_common.wire import loop
from robfed_common.wire.addresses import checked_address
from robfed_common.wire.identity import Identity

log = logging.getLogger("robfed")

RUNS_FOLDER, PLAN_FILE = "runs", "plan.json"

_Stamps = dict[Path, tuple[int, ...]]

_UNAPPROVED = "plans", "its operator has not approved this plan"
_UNUSABLE = "data", "it cannot use its rows under this plan, and its own log says why"


class StayingSite:
    """A site that takes part in one plan after another.

    The policy and the rows are read afresh for each run. `out` gets a folder for each run. `ask`
    decides on a plan that the policy does not cover, and may take as long as it likes.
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
        ask: Callable[[Review], bool] = ask_on_terminal,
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
        self._ask, self._approved = ask, set[tuple[str, str]]()  # for one run each
        self._last: tuple[PlanOffer, _Stamps] | None = None
        self._has_failed = False
        prepare_folder(out)
        limits, _ = self._policy()
        if kit.is_private:
            keep_to_account(home, limits.account or out / ACCOUNT_FILE)

    def stay(self, identity: Identity | None) -> None:
        """Answers one offer after another.

        It ends only with an error that no later plan would mend, such as a revoked kit.
        """
        if self._kit.group and identity is None:
            raise InputError("Secure sums need the kit's certificate. Leave out --insecure.")
        loop.run(self._stay(identity))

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
                return self._read(settings, own, vault)
        with _refusing("format", "it cannot read this plan, and may need a newer robfed"):
            settings = under_plan(self._kit, offer.plan, self._factory)
        approval.check_names(policy, self._kit, settings)
        code = plan_code(offer.plan)
        is_approved = code in policy.plans or (offer.run, code) in self._approved
        if plan_code(analysis_of(offer.plan)) in policy.plans:
            is_approved |= approval.allows_batches(policy, self._kit, settings)
        is_allowed = is_approved or approval.is_covered(policy, self._kit, settings)
        # Whether the rows suit a plan says something about them, so only an allowed plan is told.
        with _refusing(*(_UNUSABLE if is_allowed else _UNAPPROVED), tells=is_allowed):
            kit = self._read(settings, own, vault)
            caution = approval.check_rows(self._kit, settings, kit.shards[settings.name])
            if not is_allowed or (caution and not is_approved):
                self._have_approved(Review(offer.run, code, kit, self._out, caution))
                self._approved.add((offer.run, code))
        return kit

    async def _stay(self, identity: Identity | None) -> NoReturn:
        while True:
            log.info("%s waits for a plan from %s.", self._kit.name, self._kit.coordinator)
            offer = await next_offer(self._kit, identity, self._is_settled)
            self._last, self._has_failed = (offer, self._stamps()), True
            try:
                await self._answer(offer, identity)
            except Exception as error:
                _log_failure(error)
                log.info("It tries again if its file or its policy changes.")

    async def _answer(self, offer: PlanOffer, identity: Identity | None) -> None:
        code, sent = offer.plan and plan_code(offer.plan), self._out / joining.SENT_FILE
        log.info(
            "Run %s is offered, with %s.", offer.run, f"plan {code}" if code else "the kit's plan"
        )
        try:
            kit = self.admit(offer)
            analysis = plan_code(analysis_of(offer.plan)) if code else "kit"
            folder = self._run_folder(offer, kit.settings, analysis)
        except RefusedError as refusal:
            log.warning("Run %s: %s It will tell the coordinator so.", offer.run, refusal)
            _note_hello(sent, offer.run, code)
            await self._refuse(offer, identity, Gate(None, refusal, sent_log=sent))
            return
        reload_files()  # so that a factory's globals do not carry over from the last run
        _note_hello(sent, offer.run, code)
        await joining.take_part(
            kit, identity, folder, sent, offer.run, code, analysis, self._threads
        )
        self._has_failed = False

    def _run_folder(self, offer: PlanOffer, settings: ClientSettings, analysis: str) -> Path:
        folder = self._out / RUNS_FOLDER / f"{settings.task.kind}-{analysis[:8]}-{offer.run}"
        if folder.is_symlink() or folder.parent.is_symlink():
            raise InputError(f"{folder} is behind a link. Name a folder of your own with --out.")
        # Two codes can be made to start alike. Sharing a folder, their plans would show whether
        # they read the same rows.
        if offer.plan and (folder / PLAN_FILE).exists():
            earlier = (folder / PLAN_FILE).read_bytes().decode()
            if plan_code(analysis_of(earlier)) != analysis:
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
        if self._last is None or self._last[0] != offer:
            return False
        return not self._has_failed or self._last[1] == self._stamps()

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

    def _have_approved(self, review: Review) -> None:
        """Asks the operator, and raises `RefusedError` unless they approve."""
        if self._ask(review):
            return
        code, where = review.code, self._policy_file or "a file, and join again with --policy FILE"
        log.info(
            'To approve it, write plans = ["%s"] in %s. Then have it served again.', code, where
        )
        raise RefusedError(*_UNAPPROVED)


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


def _log_failure(error: Exception) -> None:
    """Logs a failure as printable text, since it may quote the coordinator's plan."""
    failure = explain(error) or f"Unexpected {type(error).__name__}: {error}"
    log.info("%s", printable(str(failure), 2000))


def _note_hello(sent: Path, run: str, code: str) -> None:
    """Appends a line to `sent.jsonl` that marks the start of this run's lines."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"format": 1, "time": time, "exchange": 0, "request": "PlanOffer", "reply": "Hello"}
    append_line(sent, entry | {"run": run, "plan": code or None})
