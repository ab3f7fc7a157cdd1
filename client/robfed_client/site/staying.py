"""`robfed join --stay`: one site, for one plan after another.

It answers each offer by taking part or by refusing. No plan, and no failed run, ends its stay.
"""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from robfed_client.connection import Connection, FrameCache
from robfed_client.kit import ClientKit, read_settings
from robfed_client.privacy import approval
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import Policy, RefusedError, read_policy
from robfed_client.privacy.preview import preview
from robfed_client.settings import ClientSettings
from robfed_client.site import joining
from robfed_client.site.offers import next_offer
from robfed_client.site.proposal import analysis_of, plan_code, propose, under_plan
from robfed_common.errors import InputError, explain
from robfed_common.files.storage import append_line, write_text
from robfed_common.protocol.messages import PlanOffer
from robfed_common.settings.plugins import reload_files
from robfed_common.text import printable
from robfed_common.wire import loop
from robfed_common.wire.addresses import checked_address
from robfed_common.wire.identity import Identity

log = logging.getLogger("robfed")

RUNS_FOLDER, PLAN_FILE = "runs", "plan.json"

_UNAPPROVED = "plans", "its operator has not approved this plan"
_UNUSABLE = "data", "it cannot use its rows under this plan, and its own log says why"


class StayingSite:
    """A site that takes part in one plan after another.

    The policy and the rows are read afresh for each run. `out` gets a folder for each run.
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
    ) -> None:
        """Checks the operator's options, so that a slip fails now and not when a plan comes."""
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
        self._out, self._data, self._validation = out, data, validation
        self._policy_file, self._factory, self._threads = policy, factory, threads
        self._approved: set[tuple[str, str]] = set()  # at the prompt, for one run each
        self._settled: tuple[PlanOffer, bytes] | None = None
        self._policy()
        joining.prepare_folder(out)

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
            policy = self._policy()
        if not offer.plan:  # to join with a kit is to consent to its own plan
            with _refusing("factory", "its operator has not named the kit's code"):
                settings = self._own_plan()
            with _refusing(*_UNUSABLE):
                return self._read(settings, policy)
        with _refusing("format", "it cannot read this plan, and may need a newer robfed"):
            settings = under_plan(self._kit, offer.plan, self._factory)
        approval.check_names(policy, self._kit, settings)
        code = plan_code(offer.plan)
        is_approved = code in policy.plans or (offer.run, code) in self._approved
        if plan_code(analysis_of(offer.plan)) in policy.plans:
            is_approved |= approval.allows_batches(policy, self._kit, settings)
        is_allowed = is_approved or approval.is_covered(policy, self._kit, settings)
        # Whether the rows suit a plan says something about them, so only an allowed plan is told.
        with _refusing(*(_UNUSABLE if is_allowed else _UNAPPROVED)):
            kit = self._read(settings, policy)
            caution = approval.check_rows(self._kit, settings, kit.shards[settings.name])
            if not is_allowed or (caution and not is_approved):
                self._ask(kit, code, caution)
                self._approved.add((offer.run, code))
        return kit

    async def _stay(self, identity: Identity | None) -> NoReturn:
        while True:
            log.info("%s waits for a plan from %s.", self._kit.name, self._kit.coordinator)
            offer = await next_offer(self._kit, identity, self._is_settled)
            self._settled = offer, self._policy_text()
            try:
                await self._answer(offer, identity)
            except Exception as error:
                _log_failure(error)

    async def _answer(self, offer: PlanOffer, identity: Identity | None) -> None:
        code, sent = offer.plan and plan_code(offer.plan), self._out / joining.SENT_FILE
        log.info(
            "Run %s is offered, with %s.", offer.run, f"plan {code}" if code else "the kit's plan"
        )
        try:
            kit = self.admit(offer)
        except RefusedError as refusal:
            log.warning("Run %s: %s It will tell the coordinator so.", offer.run, refusal)
            _note_hello(sent, offer.run, code)
            gate = Gate(None, refusal, sent_log=sent)
            with suppress(RefusedError):
                await Connection(self._kit, identity, gate, FrameCache(), run=offer.run).run()
            return
        analysis = plan_code(analysis_of(offer.plan))[:8] if code else "kit"
        name = f"{kit.settings.task.kind}-{analysis}-{offer.run}"
        folder = self._out / RUNS_FOLDER / name
        if folder.is_symlink() or folder.parent.is_symlink():
            raise InputError(f"{folder} is behind a link. Name a folder of your own with --out.")
        joining.prepare_folder(folder)
        reload_files()  # so that a factory's globals do not carry over from the last run
        write_text(folder / PLAN_FILE, offer.plan or propose(kit.settings))
        _note_hello(sent, offer.run, code)
        await joining.take_part(kit, identity, folder, sent, offer.run, code, self._threads)

    def _is_settled(self, offer: PlanOffer) -> bool:
        """Returns whether this offer has been answered already, under the same policy.

        A change of the policy reopens the question.
        """
        return self._settled == (offer, self._policy_text())

    def _policy_text(self) -> bytes:
        with suppress(OSError):
            return self._policy_file.read_bytes() if self._policy_file else b""
        return b""

    def _policy(self) -> Policy:
        policy = read_policy(self._policy_file) if self._policy_file else Policy()
        return approval.for_all_runs(policy, self._kit, self._out)

    def _own_plan(self) -> ClientSettings:
        if self._kit.task.code is None:
            return self._kit
        task = joining.consented_task(self._kit.task, self._factory)
        return self._kit.model_copy(update={"task": task})

    def _read(self, settings: ClientSettings, policy: Policy) -> ClientKit:
        if self._data is None:
            own = self._kit_rows[settings.name]
            lacks_part = settings.task.validation_share and own.validation is None
            if settings.data != self._kit.data or lacks_part:
                raise InputError(
                    "The kit's rows were read for another plan. Name a file with --data."
                )
            kit = ClientKit(settings, self._kit_rows)
        else:
            kit = ClientKit.with_files(settings, self._data, self._validation)
        kit = replace(kit, policy=policy)
        joining.explain_columns(kit)
        kit.runtime(self._out)  # the policy refuses here, ahead of any prompt or folder
        return kit

    def _ask(self, kit: ClientKit, code: str, caution: str | None) -> None:
        """Shows the plan and what would leave under it, and asks the operator to approve it.

        Raises `RefusedError` unless the operator does.
        """
        log.info("\nThe coordinator proposes plan %s:", code)
        for key, value in json.loads(propose(kit.settings)).items():
            line = f"  {key} = {json.dumps(value, ensure_ascii=False)}"
            log.info("%s", printable(line, len(line)))
        log.info("\n%s", "\n".join(preview(kit, self._out)))
        if caution:
            log.warning("%s", caution)
        if sys.stdin is not None and sys.stdin.isatty():
            with suppress(EOFError):
                if input("\nRun this plan? [y/N] ").strip().lower() in ("y", "yes"):
                    return
        where = self._policy_file or "a file, and join again with --policy FILE"
        log.info(
            'To approve it, write plans = ["%s"] in %s. Then have it served again.', code, where
        )
        raise RefusedError(*_UNAPPROVED)


@contextmanager
def _refusing(key: str, reason: str) -> Iterator[None]:
    """Turns any failure into a refusal with this key and reason.

    The cause of a failure can quote the site's cells, so it goes only to the site's own log.
    """
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        _log_failure(error)
        raise RefusedError(key, reason) from error


def _log_failure(error: Exception) -> None:
    """Logs a failure as printable text, since it may quote the coordinator's plan."""
    failure = explain(error) or f"Unexpected {type(error).__name__}: {error}"
    log.info("%s", printable(str(failure), 2000))


def _note_hello(sent: Path, run: str, code: str) -> None:
    """Appends a line to `sent.jsonl` that marks the start of this run's lines."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    entry = {"format": 1, "time": time, "exchange": 0, "request": "PlanOffer", "reply": "Hello"}
    append_line(sent, entry | {"run": run, "plan": code or None})
